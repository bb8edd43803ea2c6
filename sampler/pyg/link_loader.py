"""`ThanosLinkLoader`: PyG's `LinkNeighborLoader` with a sampler that learns, and that hides the answers."""

from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.sampler import NegativeSampling

from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.links import Negatives
from thanos_gnn.sampler.pyg.links import LinkInputs, exclusion_for
from thanos_gnn.sampler.pyg.loading import Loading
from thanos_gnn.sampler.pyg.samplers import Modes, blaming, sampler_for
from thanos_gnn.sampler.pyg.source import Source
from thanos_gnn.sampler.pyg.stores import canonical, edges_of
from thanos_gnn.sampler.types import EdgeType


class ThanosLinkLoader(Loading, LinkNeighborLoader):
    """Yields `LinkNeighborLoader`'s batches, less the answers. It learns and takes keywords as `ThanosLoader` does.

    `exclude="auto"` keeps the edges between the two ends of each of a batch's given links, both ways, out of that
    batch; with times on the edges, only those at the link's own time. `"both"` keeps them out at all times, `"given"`
    only those from the source to the target, and None gives PyG's batches. They are out before the draw, so a node
    still gets its full fan-out from its other neighbours.

    The loader finds those edges once, when it is built, and keeps about 32 bytes a link and 8 for each such edge on the
    host. It keeps nothing if the links were held out of `data`.

    On a typed graph the edges back are of `reverse_edge_type`. By default that is the type with PyG's "rev_" name, or
    the one that mirrors the links' type: nine in ten of either's edges are the other's reverses. An error asks for it
    if several could be meant, or if between a quarter and nine in ten are mirrored.
    """

    link_sampler = Loading._drawing

    def __init__(
        self,
        data: Any,
        num_neighbors: Any = None,
        edge_label_index: Any = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Any], Any] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: Any = None,
        directed: bool = True,
        *,
        input_id: Tensor | None = None,
        exclude: str | None = "auto",
        reverse_edge_type: Any = None,
        time_window: int | None = None,
        policy: str | None = None,
        process_group: dist.ProcessGroup | None = None,
        lookahead: int | None = None,
        **options: Any,
    ) -> None:
        def build() -> Source:
            modes = Modes.of(replace, subgraph_type, disjoint, temporal_strategy, directed, time_window)
            sampler = sampler_for(
                data, num_neighbors, modes, time_attr, weight_attr, policy, neighbor_sampler, process_group, options
            )
            link_type, links = _typed(data, edge_label_index)
            inputs = LinkInputs.of(sampler.graph, link_type, links, input_id, edge_label, edge_label_time)
            _add_negatives(inputs, sampler, ("binary", neg_sampling_ratio) if neg_sampling_ratio else neg_sampling)
            reverse_type = reverse_edge_type and canonical(data, reverse_edge_type)
            inputs.exclude(sampler.graph, exclusion_for(sampler, link_type, exclude, reverse_type))
            return Source(sampler, inputs, process_group, policy, weight_attr)

        self.data, self.edge_label_index = data, edge_label_index
        self._set_up(build, transform, transform_sampler_output, lookahead, options)

    @property
    def neg_sampling(self) -> NegativeSampling | None:
        return self.input_data.negatives and self.input_data.negatives.sampling


def _typed(data: Any, given: Any) -> tuple[EdgeType, Any]:
    """The type of the links, and their ends. Without those, they are the type's own edges."""
    edge_type, links = None, given
    if isinstance(given, str) or _is_type(given):
        edge_type, links = canonical(data, given), None
    elif isinstance(given, list | tuple) and len(given) == 2 and (isinstance(given[0], str) or _is_type(given[0])):
        edge_type, links = canonical(data, given[0]), given[1]
    if links is None and (links := edges_of(data).get(edge_type)) is None:
        raise ValueError(f"edge_label_index must be one of data's edge types, or (edge type, links); got {given!r}")
    return edge_type, links


def _is_type(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and all(isinstance(part, str) for part in value)


def _add_negatives(inputs: LinkInputs, sampler: Sampler, neg_sampling: Any) -> None:
    with blaming("neg_sampling"):
        if (sampling := NegativeSampling.cast(neg_sampling)) is None:
            return
        inputs.negatives = Negatives(sampler.graph, inputs.input_type, sampling)
    if inputs.label is not None and sampling.is_triplet():
        raise ValueError("edge_label cannot go with triplet negatives: a batch has dst_pos_index and dst_neg_index")
    if inputs.label is not None and inputs.label.numel() and inputs.label.min() == 0:
        inputs.label = inputs.label + 1  # as in PyG, 0 now stands for a negative
