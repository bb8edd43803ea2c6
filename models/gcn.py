"""GCN (Kipf and Welling, 2017), normalised by degrees in the whole graph."""

from torch import nn

from thanos_gnn.models.linear import LinearLayer
from thanos_gnn.models.network import Network
from thanos_gnn.models.weighting import SYMMETRIC
from thanos_gnn.sampler.support import Need, Part


def _layer(inputs: int, outputs: int, is_last: bool) -> LinearLayer:
    layer = LinearLayer(inputs, outputs, SYMMETRIC, projects=outputs < inputs)
    nn.init.xavier_uniform_(layer.lin.weight)
    return layer


class GCN(Network):
    """Its parameters have the names and shapes of `torch_geometric.nn.GCN`'s."""

    part = Part("GCN", Need.ONE_TYPE)
    capturable = True

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        exact_first_layer: bool = False,
    ) -> None:
        sizes = in_channels, hidden_channels, num_layers, out_channels
        super().__init__(_layer, *sizes, dropout, input_dropout, exact_first_layer)
