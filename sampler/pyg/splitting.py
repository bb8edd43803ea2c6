"""From a group of `Batch`es to their `Subgraph`s, in launches that grow with neither their number nor the types'."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice, repeat
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.kernels.backend import Backend, Workspace, get_backend
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.fanouts import largest
from thanos_gnn.sampler.memory import joined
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
            for counts in filter(None, (own.counts for own in parts)):
                counts.pop()
    return subs


def _plain(batches: list[Batch], copy_only_probs: bool, ops: Backend, workspace: Workspace) -> list[Subgraph]:
    """What an update may read is copied, and the rest is handed on."""
    shown = [[b.nodes, b.edge_index, b.edge_ids, b.scale, b.probs] for b in batches]
    count = 1 if copy_only_probs else 5
    copies = iter(ops.copies([tensor for own in shown for tensor in own[-count:]], workspace))
    subs = []
    for batch, own in zip(batches, shown, strict=True):
        ids, edge_index, edge_ids, scale, probs = *own[:-count], *islice(copies, count)
        nodes = Nodes(ids, batch.groups, None, list(batch.num_sampled_nodes))
        edges = Edges(edge_index, edge_ids, probs, scale, None, list(batch.num_sampled_edges))
        subs.append(Subgraph(batch, {None: nodes}, {None: edges}))
    return subs


def _runs(batches: list[Batch]) -> list[list[Batch]]:
    most_edges = max(1, *(batch.arms.shape[0] for batch in batches))
    length = max(CACHED_EDGES // most_edges, 1) if batches[0].nodes.is_cpu else len(batches)
    return [batches[first : first + length] for first in range(0, len(batches), length)]


def _by_type(batches: list[Batch], learns: bool, ops: Backend, workspace: Workspace) -> list[Subgraph]:
    """Every array here has the batches end to end, and once sorted each batch's types end to end."""
    graph, count = batches[0].graph, len(batches)
    node_types, edge_types = list(graph.layout.nodes), graph.layout.edge_types
    num_nodes, num_edges = [b.nodes.shape[0] for b in batches], [b.arms.shape[0] for b in batches]
    all_nodes = sum(num_nodes)

    # One sort serves both: edges are numbered on from the nodes, and each batch's count as another batch.
    ids = torch.cat([*(b.nodes for b in batches), *(b.edge_ids for b in batches)])
    ids[all_nodes:].add_(graph.num_nodes)
    hops = [*(b.num_sampled_nodes for b in batches), *([*b.num_sampled_edges, 0] for b in batches)]
    split = ops.split_types(ids, graph.all_type_starts, hops)
    counts = split.counts.tolist()
    node_counts = [own for batch in counts[:count] for own in batch[: len(node_types)]]
    edge_counts = [own[:-1] for batch in counts[count:] for own in batch[len(node_types) :]]
    node_sizes, edge_sizes = list(map(sum, node_counts)), list(map(sum, edge_counts))
    node_order, edge_order = split.order[:all_nodes], split.order[all_nodes:]

    at = _positions(edge_order.split_with_sizes(num_edges), num_edges)
    both_ends = _positions([b.edge_index[end] for end in (0, 1) for b in batches], num_nodes, times=2)
    edge_index = _take(_take(split.ranks, both_ends).view(2, len(at)), at)
    probs, scale = _take(joined([b.probs for b in batches]), at), _take(joined([b.scale for b in batches]), at)
    groups = None
    if batches[0].groups is not None:
        drawn = _positions(node_order.split_with_sizes(num_nodes), num_nodes)
        groups = _take(joined([b.groups for b in batches if b.groups is not None]), drawn)

    # The copy makes each `edge_index` contiguous, and lays each type's ids end to end for reading its attributes.
    node_ids = split.ids[:all_nodes].split_with_sizes(node_sizes)
    by_type = [own for kind in range(len(node_types)) for own in node_ids[kind :: len(node_types)]]
    copies = ops.copies([*by_type, *edge_index.split_with_sizes(edge_sizes, dim=1)], workspace)
    by_batch = [own for i in range(count) for own in copies[i : len(by_type) : count]]
    nodes = map(Nodes, by_batch, _pieces(groups, node_sizes), _pieces(node_order, node_sizes), node_counts)
    columns = (_pieces(values, edge_sizes) for values in (split.ids[all_nodes:], probs, scale, edge_order))
    edges = map(Edges, copies[len(by_type) :], *columns, edge_counts)
    subs = [
        Subgraph(batch, dict(zip(node_types, nodes, strict=False)), dict(zip(edge_types, edges, strict=False)))
        for batch in batches
    ]
    if learns and edge_types:
        shift(edge_index[0].split_with_sizes(edge_sizes), [*chain.from_iterable(map(_first_sources, subs))])
        sources = torch.empty_like(at).scatter_(0, at, edge_index[0])
        for sub, own in zip(subs, _pieces(sources, num_edges), strict=True):
            sub.sources = own
    return subs


def _first_sources(sub: Subgraph) -> list[int]:
    """For each type of edge, how many nodes are of the types before that of its sources."""
    firsts = dict(zip(sub.nodes, accumulate((own.ids.shape[0] for own in sub.nodes.values()), initial=0), strict=False))
    return [firsts[ends(key)[0]] for key in sub.edges]


def _positions(local: Sequence[Tensor], sizes: list[int], times: int = 1) -> Tensor:
    """From positions within batches of these `sizes` to those in all together. `local` has each batch `times` times."""
    if len(sizes) == 1:
        return joined(local)
    positions = torch.cat(list(local))
    shift(positions.split_with_sizes([own.shape[0] for own in local]), [0, *accumulate(sizes[:-1])] * times)
    return positions


def shift(vectors: Sequence[Tensor], offsets: list[int]) -> None:
    """Add to each vector its own offset, in one launch."""
    torch._foreach_add_(list(vectors), offsets)


def _take(values: Tensor, positions: Tensor) -> Tensor:
    """Along the last axis. On the host, NumPy is several times faster than torch."""
    if values.is_cpu:
        return torch.from_numpy(values.numpy().take(positions.numpy(), axis=-1))
    return values.index_select(-1, positions)


def _pieces(values: Tensor | None, sizes: list[int]) -> Iterator[Any]:
    """Tensors that autograd takes as unrelated, so that each may be changed in place."""
    return repeat(None) if values is None else iter(values.unsafe_split_with_sizes(sizes))
