"""`PygSampler`: this package's samplers for code that takes a `BaseSampler`."""

from typing import Any, Self

import torch
import torch.distributed as dist
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import BaseSampler, EdgeSamplerInput, NegativeSampling, NodeSamplerInput

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.types import Transient, Workspace
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.links import Negatives, check_exclude
from thanos_gnn.sampler.memory import outside_inference_mode
from thanos_gnn.sampler.pyg.added_edges import check_subgraph_type
from thanos_gnn.sampler.pyg.links import LinkInputs, SomeLinks, exclusion_for
from thanos_gnn.sampler.pyg.nodes import NodeInputs
from thanos_gnn.sampler.pyg.origin import Count, Origin, origin_of
from thanos_gnn.sampler.pyg.ranks import Ranks
from thanos_gnn.sampler.pyg.samplers import OPTIONS, Modes, sampler_for
from thanos_gnn.sampler.pyg.stores import canonical
from thanos_gnn.sampler.pyg.subgraph import Output, Subgraph
from thanos_gnn.sampler.pyg_names import PygNames


def _of_sampler(name: str) -> Any:
    return property(lambda self: getattr(self.sampler, name), lambda self, value: setattr(self.sampler, name, value))


class PygSampler(BaseSampler):
    """PyG's `NeighborSampler` for `NodeLoader`, `LinkLoader` and the Lightning data modules; `update` learns.

    Further keywords are as for `ThanosLoader` and `ThanosLinkLoader`. `sampler` is the sampler of this package that
    draws. A shallow copy, such as a data module makes for evaluation, has a frozen view of it.

    A batch finds its draw through `num_sampled_nodes`, so leave that attribute in place. Under "bidirectional" and
    "induced", a sampler that learns keeps it as a single count. That count is a subclass of `int`, so a saved batch
    needs `torch.load(..., weights_only=False)`, as any `Data` does.

    Each of a loader's workers draws from a random stream of its own, and from the policy as it was when it started.
    """

    num_neighbors, process_group, subgraph_type = map(_of_sampler, ("num_neighbors", "process_group", "subgraph_type"))
    replace, disjoint, temporal_strategy = map(_of_sampler, ("replace", "disjoint", "temporal_strategy"))
    time_window = _of_sampler("time_window")
    keep_orig_edges, is_hetero, is_temporal = map(_of_sampler, ("keep_orig_edges", "is_hetero", "is_temporal"))
    num_nodes, node_types, edge_types = map(_of_sampler, ("num_nodes", "node_types", "edge_types"))

    def __init__(
        self,
        data: Any,
        num_neighbors: Any = None,
        subgraph_type: Any = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        share_memory: bool = False,
        directed: bool = True,
        sample_direction: str = "forward",
        *,
        exclude: str | None = "auto",
        reverse_edge_type: Any = None,
        time_window: int | None = None,
        policy: str | None = None,
        process_group: dist.ProcessGroup | None = None,
        neighbor_sampler: Any = None,
        **options: Any,
    ) -> None:
        checks.one_of("sample_direction", sample_direction, ("forward",))
        if unknown := [name for name in options if name not in OPTIONS]:
            raise TypeError(f"PygSampler has no argument {unknown[0]!r}")
        modes = Modes.of(replace, subgraph_type, disjoint, temporal_strategy, directed, time_window)
        self.sampler = sampler_for(
            data, num_neighbors, modes, time_attr, weight_attr, policy, neighbor_sampler, process_group, options
        )
        self._workspace, self._ranks = Transient(), Ranks()
        self.exclude, self.reverse_edge_type = exclude, reverse_edge_type and canonical(data, reverse_edge_type)
        check_exclude(exclude)
        check_subgraph_type(self.sampler)
        if self.sampler.learns:  # a worker's batches name their graph, so spare each worker from reading all of it
            _ = self.sampler.graph.fingerprint

    def sample_from_nodes(self, index: NodeSamplerInput, **_: Any) -> Output:
        return _from_nodes(self.sampler, index, self._workspace).as_output()

    def sample_from_edges(self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None) -> Output:
        sub = _from_edges(self.sampler, index, neg_sampling, self._workspace, self.exclude, self.reverse_edge_type)
        return sub.as_output()

    def update(self, batch: Data | HeteroData, h: Any = None, edge_weight: Any = None) -> None:
        """As `ThanosLoader.update`, for a batch of any loader that draws with this sampler."""
        if self._is_taught():
            origin_of(batch).update(self.sampler, batch, h, edge_weight)

    def update_rewards(self, batch: Data | HeteroData, rewards: Any) -> None:
        """As `ThanosLoader.update_rewards`."""
        if self._is_taught():
            origin = origin_of(batch)
            self.sampler.update_rewards(origin.batch, origin.as_drawn("rewards", rewards))

    def _is_taught(self) -> bool:
        self.sampler.check_not_frozen()
        if self.sampler.learns:
            self._ranks.before_teaching(self.sampler)
        return self.sampler.learns

    def frozen(self, num_neighbors: Any = None) -> Self:
        """A view for evaluation: the live policy, a random stream of its own, no `update`."""
        view = object.__new__(type(self))
        view.__dict__.update(vars(self), sampler=self.sampler.frozen(num_neighbors), _workspace=Transient())
        return view

    __copy__ = frozen


@PygNames.sample_from_nodes.register(NodeSamplerInput)
def _sample_from_nodes(sampler: Sampler, index: NodeSamplerInput) -> Output:
    return _from_nodes(sampler, index, {}).as_linked_output()


@PygNames.sample_from_edges.register(EdgeSamplerInput)
def _sample_from_edges(sampler: Sampler, index: EdgeSamplerInput, neg_sampling: Any = None) -> Output:
    return _from_edges(sampler, index, neg_sampling, {}).as_linked_output()


def _from_nodes(sampler: Sampler, index: NodeSamplerInput, workspace: Workspace) -> Subgraph:
    inputs = NodeInputs.of(sampler.graph, index.input_type, index.node, index.input_id, index.time)
    return _draw(sampler, inputs, workspace)


def _from_edges(
    sampler: Sampler,
    index: EdgeSamplerInput,
    neg_sampling: Any,
    workspace: Workspace,
    exclude: str | None = "auto",
    reverse_type: Any = None,
) -> Subgraph:
    graph, link_type = sampler.graph, index.input_type
    links = torch.stack([index.row, index.col])
    inputs = LinkInputs.of(graph, link_type, links, index.input_id, index.label, index.time)
    if neg_sampling is not None:
        kept = workspace.get(("negatives", link_type))
        if kept is None or kept.sampling is not neg_sampling:
            kept = workspace["negatives", link_type] = Negatives(graph, link_type, neg_sampling)
        inputs.negatives = kept
    key = "exclusion", link_type, exclude, reverse_type
    exclusion = index.exclusion if isinstance(index, SomeLinks) else workspace.get(key)
    if exclusion is None:
        exclusion = workspace[key] = exclusion_for(sampler, link_type, exclude, reverse_type)
    inputs.exclude(graph, exclusion)
    return _draw(sampler, inputs, workspace)


@outside_inference_mode()
def _draw(sampler: Sampler, inputs: NodeInputs | LinkInputs, workspace: Workspace) -> Subgraph:
    index = torch.arange(len(inputs.keys), device=sampler.graph.device)
    (sub,) = inputs.draw(sampler, index, [len(index)], workspace)
    if sampler.learns:
        origin = Origin.of(sub)
        for key, nodes in sub.nodes.items():
            first, *rest = nodes.counts or [len(nodes.ids)]
            tagged = Count(first)
            tagged.origin, sub.nodes[key] = origin, nodes._replace(counts=[tagged, *rest])
    return sub
