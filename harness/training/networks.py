"""Building a network from a run's settings."""

from inspect import signature

from torch import nn

from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.models.catalog import MODELS


def build_network(
    settings: Settings, in_channels: int, hidden: int, hops: int, out_channels: int, edge_channels: int = 0
) -> nn.Module:
    """It gets each of the `settings` that its constructor has an argument for."""
    kind = MODELS[settings.model]
    if hops % (span := kind.hops_per_layer):
        raise UserError(f"a {settings.model} layer spans {span} hops; give {span} --fanouts a layer, not {hops} in all")
    offered = vars(settings) | {"exact_first_layer": settings.precomputes, "edge_channels": edge_channels}
    options = {name: offered[name] for name in signature(kind).parameters if name in offered}
    return kind(in_channels, hidden, hops // span, out_channels, **options)
