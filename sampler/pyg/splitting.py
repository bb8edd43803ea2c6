"""From a group of `Batch`es to their `Subgraph`s, in a few launches for all batches and types."""

from collections.abc import Sequence
from itertools import accumulate, cycle, islice, repeat
from typing import NamedTuple

import torch
from torch import Tensor

from thanos_gnn.kernels.backend import Backend, Workspace, get_backend
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.fanouts import largest
from thanos_gnn.sampler.memory import joined, parts_of
from thanos_gnn.sampler.pyg.subgraph import Edges, Nodes, Subgraph
from thanos_gnn.sampler.types import ends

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
        return _among_all(self.order.split_with_sizes(self.batch_sizes), self.batch_sizes)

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

    node_types, edge_types = list(batches[0].graph.layout.nodes), batches[0].graph.layout.edge_types
    nodes, edges = _sort(batches, ops)
    at = edges.positions()
    both_ends = _among_all([b.edge_index[end] for end in (0, 1) for b in batches], nodes.batch_sizes)
    edge_index = ops.gather(nodes.ranks, both_ends, workspace).view(2, len(at)).gather(1, at.expand(2, -1))
    groups = repeat(None) if batches[0].groups is None else nodes.parts(take("groups", nodes.positions()))

    # The copy makes each `edge_index` contiguous, and lays each type's ids end to end for reading its attributes.
    ids = nodes.parts(nodes.ids)
    ids_by_type = [part for kind in range(len(node_types)) for part in ids[kind :: len(node_types)]]
    copies = ops.copies([*ids_by_type, *edge_index.split_with_sizes(edges.part_sizes, dim=1)], workspace)
    ids_by_batch = [part for i in range(len(batches)) for part in copies[i : len(ids) : len(batches)]]

    all_nodes = map(Nodes, ids_by_batch, groups, nodes.parts(nodes.order), nodes.counts)
    columns = map(edges.parts, (edges.ids, take("probs", at), take("scale", at), edges.order))
    all_edges = map(Edges, copies[len(ids) :], *columns, edges.counts)
    subs = [
        Subgraph(batch, {key: next(all_nodes) for key in node_types}, {key: next(all_edges) for key in edge_types})
        for batch in batches
    ]
    if learns and edge_types:
        shift(edges.parts(edge_index[0]), [first for sub in subs for first in _first_sources(sub)])
        sources = torch.empty_like(at).scatter_(0, at, edge_index[0])
        for sub, part in zip(subs, sources.unsafe_split_with_sizes(edges.batch_sizes), strict=True):
            sub.sources = part
    return subs


def _first_sources(sub: Subgraph) -> list[int]:
    """For each type of edge, how many nodes are of the types before that of its sources."""
    sizes = (nodes.ids.shape[0] for nodes in sub.nodes.values())
    firsts = dict(zip(sub.nodes, accumulate(sizes, initial=0), strict=False))
    return [firsts[ends(key)[0]] for key in sub.edges]


def _among_all(local: Sequence[Tensor], batch_sizes: list[int]) -> Tensor:
    """From positions within batches to those among all, end to end. `local` goes through the batches once or more."""
    if len(batch_sizes) == 1:
        return joined(local)
    positions, firsts = torch.cat(list(local)), cycle(accumulate(batch_sizes[:-1], initial=0))
    shift(positions.split_with_sizes([part.shape[0] for part in local]), list(islice(firsts, len(local))))
    return positions


def shift(vectors: Sequence[Tensor], offsets: list[int]) -> None:
    """Add to each vector its own offset. A GPU takes about a hundred vectors in one launch."""
    torch._foreach_add_(list(vectors), offsets)
