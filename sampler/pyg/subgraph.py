"""A `Batch` as PyG sees one: its nodes and edges by type, each type numbered by itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from thanos_gnn.kernels.backend import Backend, Workspace, get_backend
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.fanouts import largest

Output: TypeAlias = SamplerOutput | HeteroSamplerOutput


class Nodes(NamedTuple):
    ids: Tensor
    groups: Tensor | None
    drawn: Tensor | None
    """Where each is in the `Batch`, if not at its own position."""
    counts: list[int] | None


class Edges(NamedTuple):
    edge_index: Tensor
    ids: Tensor | None
    probs: Tensor | None
    scale: Tensor | None
    drawn: Tensor | None
    """Where each is in the `Batch`, if not at its own position; -1 for one that was added."""
    counts: list[int] | None


@dataclass
class Subgraph:
    """A plain graph's one type is None. The tensors are copies, so that a change in place cannot reach the policy."""

    batch: Batch | None
    nodes: dict[Any, Nodes]
    edges: dict[Any, Edges]
    metadata: Any = None
    """As PyG's samplers give it."""

    def as_output(self) -> Output:
        """With the same tensors."""
        nodes, edges = self.nodes.items(), self.edges.items()
        parts: dict[str, Any] = {
            "node": {key: own.ids for key, own in nodes},
            "row": {key: own.edge_index[0] for key, own in edges},
            "col": {key: own.edge_index[1] for key, own in edges},
            "edge": {key: own.ids for key, own in edges},
            "batch": {key: own.groups for key, own in nodes if own.groups is not None} or None,
            "num_sampled_nodes": {key: own.counts for key, own in nodes if own.counts is not None} or None,
            "num_sampled_edges": {key: own.counts for key, own in edges if own.counts is not None} or None,
        }
        if None in self.nodes:
            return SamplerOutput(**{name: part and part[None] for name, part in parts.items()}, metadata=self.metadata)
        return HeteroSamplerOutput(**parts, metadata=self.metadata)

    def with_output(self, out: Output) -> "Subgraph":
        """What a caller made of `as_output`. Edges keep their probabilities as long as they keep their ids."""
        if not isinstance(out, Output):
            raise TypeError(
                f"a sampler's output must be a SamplerOutput or HeteroSamplerOutput; got {type(out).__name__}"
            )

        def part(name: str, key: Any) -> Any:
            return getattr(out, name) if key is None else (getattr(out, name) or {}).get(key)

        plain, empty = isinstance(out, SamplerOutput), torch.empty(0, dtype=torch.int64)
        nodes, edges = {}, {}
        for key in [None] if plain else self.nodes.keys() | out.node.keys():
            ids, before = empty if part("node", key) is None else part("node", key), self.nodes.get(key)
            nodes[key] = Nodes(ids, part("batch", key), before and before.drawn, part("num_sampled_nodes", key))
        for key in [None] if plain else self.edges.keys() | out.row.keys():
            ends = [empty, empty] if part("row", key) is None else [part("row", key), part("col", key)]
            ids, old = empty if ends[0] is empty else part("edge", key), self.edges.get(key)
            kept = old is not None and old.ids is ids and old.edge_index.shape[1] == len(ends[0])
            probs, scale = (old.probs, old.scale) if old is not None and kept else (None, None)
            edges[key] = Edges(torch.stack(ends), ids, probs, scale, old and old.drawn, part("num_sampled_edges", key))
        return Subgraph(self.batch, nodes, edges, out.metadata)


def subgraphs(sampler: Sampler, batches: list[Batch], workspace: Workspace) -> list[Subgraph]:
    """All are made together, in launches that grow with neither their number nor that of the types."""
    ops = get_backend(batches[0].backend, batches[0].device)
    subs = (_plain if sampler.graph.types is None else _by_type)(batches, ops, workspace)
    for sub in () if largest(sampler.num_neighbors) else subs:  # the one hop was only for the kernels
        parts: list[Nodes | Edges] = [*sub.nodes.values(), *sub.edges.values()]
        for counts in filter(None, (own.counts for own in parts)):
            counts.pop()
    return subs


def _plain(batches: list[Batch], ops: Backend, workspace: Workspace) -> list[Subgraph]:
    parts = [tensor for b in batches for tensor in (b.nodes, b.edge_index, b.edge_ids, b.probs, b.scale)]
    copies = iter(ops.copies(parts, workspace))
    return [
        Subgraph(
            batch,
            {None: Nodes(ids, batch.groups, None, list(batch.num_sampled_nodes))},
            {None: Edges(edge_index, edge_ids, probs, scale, None, list(batch.num_sampled_edges))},
        )
        for batch, ids, edge_index, edge_ids, probs, scale in zip(batches, *[copies] * 5, strict=True)
    ]


def _by_type(batches: list[Batch], ops: Backend, workspace: Workspace) -> list[Subgraph]:
    def joined(name: str) -> Tensor:
        return torch.cat([getattr(batch, name) for batch in batches], dim=-1)

    graph, disjoint = batches[0].graph, batches[0].groups is not None
    node_hops, edge_hops = [b.num_sampled_nodes for b in batches], [b.num_sampled_edges for b in batches]
    nodes = ops.split_types(joined("nodes"), graph.type_starts[0], node_hops)
    edges = ops.split_types(joined("edge_ids"), graph.type_starts[1], edge_hops)
    node_counts, edge_counts = (list(chain(*split.counts.tolist())) for split in (nodes, edges))

    def firsts(of: list[list[int]], each: list[list[int]]) -> Tensor:
        """Where its batch's nodes or edges begin among the joined ones, for each node or edge."""
        sizes = list(map(sum, each))
        starts, repeats = nodes.ids.new_tensor([[0, *accumulate(map(sum, of[:-1]))], sizes])
        return starts.repeat_interleave(repeats, output_size=sum(sizes))

    at = firsts(edge_hops, edge_hops).add_(edges.order)
    ends = joined("edge_index").gather(1, at.expand(2, -1)).add_(firsts(node_hops, edge_hops))
    of_edges = nodes.ranks.take(ends), edges.ids, joined("probs").take(at), joined("scale").take(at), edges.order
    groups = [joined("groups").take(firsts(node_hops, node_hops).add_(nodes.order))] if disjoint else []

    def cut(tensors: list[Tensor], counts: list[list[int]]) -> Iterator[Tensor]:
        sizes = list(map(sum, counts))
        return chain(*zip(*(tensor.split_with_sizes(sizes, dim=-1) for tensor in tensors), strict=True))

    parts = [*cut([nodes.ids, *groups, nodes.order], node_counts), *cut(list(of_edges), edge_counts)]
    copies = iter(ops.copies(parts, workspace))
    all_nodes = iter(
        [Nodes(next(copies), next(copies) if disjoint else None, next(copies), own) for own in node_counts]
    )
    all_edges = map(Edges._make, zip(*[copies] * 5, edge_counts, strict=True))
    node_types, edge_types = graph.layout.nodes, graph.layout.edge_types
    return [
        Subgraph(batch, {key: next(all_nodes) for key in node_types}, {key: next(all_edges) for key in edge_types})
        for batch in batches
    ]
