"""From a group of `Batch`es to their `Subgraph`s, in a few launches for all batches and types."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, repeat
from typing import NamedTuple

import torch
from torch import Tensor

from thanos_gnn.kernels.backend import Backend, get_backend
from thanos_gnn.kernels.types import Part, Workspace
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.fanouts import largest
from thanos_gnn.sampler.memory import joined, parts_of
from thanos_gnn.sampler.pyg.subgraph import Edges, Nodes, Subgraph
from thanos_gnn.sampler.types import Types, ends

CACHED_EDGES = 2**16
"""A CPU splits batches together up to this many edges, whose arrays stay in its cache from one pass to the next."""


def subgraphs(sampler: Sampler, batches: list[Batch], workspace: Workspace) -> list[Subgraph]:
    ops = get_backend(batches[0].backend, batches[0].device)
    if sampler.graph.types is None:
        subs = _plain(batches, sampler.reads_sources_only, ops, workspace)
    else:
        subs = [sub for run in _runs(batches) for sub in _by_type(run, sampler.learns, ops, workspace)]
    if not largest(sampler.num_neighbors):  # the one hop was only for the kernels
        for sub in subs:
            parts: list[Nodes | Edges] = [*sub.nodes.values(), *sub.edges.values()]
            for counts in filter(None, (part.counts for part in parts)):
                counts.pop()
    return subs


def _plain(batches: list[Batch], reads_sources_only: bool, ops: Backend, workspace: Workspace) -> list[Subgraph]:
    """What an update may read is copied, and the rest is handed on."""

    def copies(name: str) -> list[Tensor]:
        return ops.copies([getattr(batch, name) for batch in batches], workspace.setdefault(name, {}))

    def shown(name: str) -> list[Tensor]:
        return [getattr(batch, name) for batch in batches] if reads_sources_only else copies(name)

    columns = shown("nodes"), shown("edge_index"), shown("edge_ids"), copies("probs"), shown("scale")
    return [
        Subgraph(
            batch,
            {None: Nodes(ids, batch.groups, None, list(batch.num_sampled_nodes))},
            {None: Edges(edge_index, edge_ids, probs, scale, None, list(batch.num_sampled_edges))},
        )
        for batch, ids, edge_index, edge_ids, probs, scale in zip(batches, *columns, strict=True)
    ]


def _runs(batches: list[Batch]) -> list[list[Batch]]:
    most_edges = max(1, *(batch.arms.shape[0] for batch in batches))
    length = max(CACHED_EDGES // most_edges, 1) if batches[0].nodes.is_cpu else len(batches)
    return [batches[first : first + length] for first in range(0, len(batches), length)]


class Sorted(NamedTuple):
    """The nodes or the edges of several batches, as in a `Split`. A *part* is one batch's of one type."""

    order: Tensor
    ids: Tensor
    ranks: Tensor
    counts: list[list[int]]
    """Of each part, by hop."""
    part_sizes: list[int]
    batch_sizes: list[int]

    def positions(self) -> Tensor:
        """`order`, among those of all the batches."""
        if len(self.batch_sizes) == 1:
            return self.order
        positions = self.order.clone()
        shift(positions.split_with_sizes(self.batch_sizes), list(accumulate(self.batch_sizes[:-1], initial=0)))
        return positions

    def parts(self, values: Tensor) -> Sequence[Tensor]:
        return parts_of(values, self.part_sizes)


def _sort(batches: list[Batch], ops: Backend) -> tuple[Sorted, Sorted]:
    """Nodes and edges in one call and one wait: edges are numbered on from the nodes, and count as further batches."""
    graph, count = batches[0].graph, len(batches)
    num_nodes, num_edges = [b.nodes.shape[0] for b in batches], [b.arms.shape[0] for b in batches]
    first_edge, node_types = sum(num_nodes), len(graph.layout.nodes)
    ids = torch.cat([*(b.nodes for b in batches), *(b.edge_ids for b in batches)])
    ids[first_edge:].add_(graph.num_nodes)
    hops = [*(b.num_sampled_nodes for b in batches), *([*b.num_sampled_edges, 0] for b in batches)]
    split = ops.split_types(ids, graph.all_type_starts, hops)

    def half(at: slice, counts: list[list[int]], batch_sizes: list[int]) -> Sorted:
        return Sorted(split.order[at], split.ids[at], split.ranks[at], counts, list(map(sum, counts)), batch_sizes)

    counts = split.counts.tolist()
    node_counts = [by_hop for batch in counts[:count] for by_hop in batch[:node_types]]
    edge_counts = [by_hop[:-1] for batch in counts[count:] for by_hop in batch[node_types:]]
    return half(slice(first_edge), node_counts, num_nodes), half(slice(first_edge, None), edge_counts, num_edges)


def _by_type(batches: list[Batch], learns: bool, ops: Backend, workspace: Workspace) -> list[Subgraph]:
    def take(name: str, positions: Tensor) -> Tensor:
        return ops.gather(
            joined([getattr(batch, name) for batch in batches]), positions, workspace.setdefault(name, {})
        )

    layout = batches[0].graph.layout
    nodes, edges = _sort(batches, ops)
    both_ends = joined([batch.edge_index.flatten() for batch in batches])
    split = ops.split_edges(both_ends, edges.order, nodes.ranks, list(_edge_parts(layout, nodes, edges)))
    edge_index = (flat.view(2, -1) for flat in parts_of(split.edge_index, [2 * size for size in edges.part_sizes]))
    groups = repeat(None) if batches[0].groups is None else nodes.parts(take("groups", nodes.positions()))

    # The copy lays each type's ids end to end, for reading its attributes.
    ids, kinds = nodes.parts(nodes.ids), len(layout.nodes)
    copies = ops.copies([part for kind in range(kinds) for part in ids[kind::kinds]], workspace)
    ids_by_batch = [part for i in range(len(batches)) for part in copies[i :: len(batches)]]

    all_nodes = map(Nodes, ids_by_batch, groups, nodes.parts(nodes.order), nodes.counts)
    columns = map(edges.parts, (edges.ids, take("probs", split.positions), take("scale", split.positions), edges.order))
    all_edges = map(Edges, edge_index, *columns, edges.counts)
    subs = []
    for batch, sources in zip(batches, split.sources.unsafe_split_with_sizes(edges.batch_sizes), strict=True):
        nodes_by_type = {key: next(all_nodes) for key in layout.nodes}
        subs.append(Subgraph(batch, nodes_by_type, {key: next(all_edges) for key in layout.edge_types}))
        subs[-1].sources = sources if learns else None
    return subs


def _edge_parts(layout: Types, nodes: Sorted, edges: Sorted) -> Iterator[Part]:
    node_sizes, edge_sizes = iter(nodes.part_sizes), iter(edges.part_sizes)
    start = first_node = 0
    for num_nodes, num_edges in zip(nodes.batch_sizes, edges.batch_sizes, strict=True):
        first_edge, sizes = start, [next(node_sizes) for _ in layout.nodes]
        first_sources = dict(zip(layout.nodes, accumulate(sizes, initial=0), strict=False))
        for key in layout.edge_types:
            stop = start + next(edge_sizes)
            yield Part(start, stop, first_edge, first_edge + num_edges, first_node, first_sources[ends(key)[0]])
            start = stop
        first_node += num_nodes


def shift(vectors: Sequence[Tensor], offsets: list[int]) -> None:
    """Add to each vector its own offset. A GPU takes about a hundred vectors in one launch."""
    torch._foreach_add_(list(vectors), offsets)
