"""All batches of a request, expanded as one, so that a hop costs the same calls for any number of them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.torch_ops.expand import InTime, check_sources, first_positions, hop_of, number
from thanos_gnn.kernels.torch_ops.rows import arange, offsets
from thanos_gnn.kernels.types import Adjacency, Askers, Counters, Drawn, Expansion, Hop, Request
from thanos_gnn.sampler.memory import parts_of


class _Walk(NamedTuple):
    """What all hops found: hop after hop, and within a hop batch after batch."""

    keys: list[Tensor]
    """Of the seeds, and then of each hop's new nodes. A node's is group * N + node."""
    hops: list[Hop]
    drawn: list[Drawn]
    """Sources and targets are positions among all `keys`."""
    edge_ids: list[Tensor]


def expand_together(
    draw: Callable[[Hop], tuple[Drawn, Tensor]],
    in_time: InTime,
    graph: Adjacency,
    request: Request,
    counters: Counters,
) -> list[Expansion]:
    """`Backend.expand`, but not static. `draw` gets each hop once, with its `askers`, and adds the edges' numbers."""
    seeds, stride, rows_each = request.seeds, max(graph.num_nodes, 1), request.rows_per_node
    checks.check_ids("seeds", seeds, graph.num_nodes)
    sizes = seeds.new_tensor(request.sizes)
    batch_of_seed = torch.repeat_interleave(sizes, output_size=len(seeds))
    group_of_seed, batch_of_group = (
        (arange(seeds), batch_of_seed) if request.disjoint else (batch_of_seed, arange(sizes))
    )

    walk = _Walk([group_of_seed * stride + seeds], [], [], [])
    for depth in range(len(request.fanouts)):
        known, frontier = torch.cat(walk.keys), walk.keys[-1]
        groups, first = frontier // stride, len(known) - len(frontier)
        batches = batch_of_group.take(groups).repeat_interleave(rows_each)
        askers = Askers(counters.stream + batches, arange(batches) - torch.searchsorted(batches, batches), batches)
        hop = hop_of(graph, request, groups, frontier % stride, depth, first * rows_each, in_time, askers)
        drawn, edge_ids = draw(hop)
        check_sources(drawn, graph.num_nodes)
        targets = drawn.targets // rows_each
        sources, new = number(known, known.take(targets) // stride * stride + drawn.sources, static=False)
        walk.keys.append(new)
        walk.hops.append(hop)
        walk.drawn.append(drawn._replace(sources=sources, targets=targets))
        walk.edge_ids.append(edge_ids)
    counters.stream.add_(len(sizes))
    return _expansions(walk, batch_of_group, graph, request)


class _ByBatch:
    """Sorts things that lie hop after hop, and are of these ascending `batches` in each hop, by batch."""

    def __init__(self, batches: Sequence[Tensor], count: int) -> None:
        self.batches, self.order = torch.cat(list(batches)).sort(stable=True)
        marks = torch.arange(count + 1, device=self.order.device)
        self.starts = torch.searchsorted(self.batches, marks)
        self.counts: list[list[int]] = torch.stack(
            [torch.searchsorted(hop, marks).diff() for hop in batches], 1
        ).tolist()
        """Each batch's, by hop."""
        self.sizes = [sum(counts) for counts in self.counts]

    def split(self, values: Tensor) -> Sequence[Tensor]:
        return parts_of(values.take(self.order), self.sizes)

    def places(self) -> Tensor:
        """Each thing's position in its batch."""
        places = arange(self.order) - self.starts.take(self.batches)
        return torch.empty_like(places).scatter_(0, self.order, places)


def _expansions(walk: _Walk, batch_of_group: Tensor, graph: Adjacency, request: Request) -> list[Expansion]:
    stride, count, keys = max(graph.num_nodes, 1), len(request.sizes), torch.cat(walk.keys)
    groups, ids = keys // stride, keys % stride
    batches = batch_of_group.take(groups)
    by_hop = batches.split([*map(len, walk.keys)])
    nodes = _ByBatch(by_hop, count)
    rows = _ByBatch([hop.repeat_interleave(request.rows_per_node) for hop in by_hop[:-1]], count)
    edges = _ByBatch([batches.take(drawn.targets) for drawn in walk.drawn], count)

    arms, sources, targets, probs, degree_over_k = map(torch.cat, zip(*walk.drawn, strict=True))
    places = nodes.places()
    sources, targets = places.take(sources), places.take(targets)
    expanded = (batches * stride + ids)[: len(ids) - len(walk.keys[-1])]
    is_first = (first_positions(expanded) == arange(expanded)).repeat_interleave(request.rows_per_node)
    first_groups = torch.searchsorted(batch_of_group, arange(nodes.starts))
    columns = {
        "nodes": nodes.split(ids),
        "degrees": nodes.split(graph.degrees.take(ids)),
        "edge_index": _edge_indices(sources, targets, edges),
        "arms": edges.split(arms),
        "probs": edges.split(probs),
        "degree_over_k": edges.split(degree_over_k),
        "rowptr": _rowptrs(torch.cat([hop.rowptr.diff() for hop in walk.hops]), rows, edges),
        "rows": rows.split(torch.where(is_first, torch.cat([hop.rows for hop in walk.hops]), -1)),
        "num_sampled_nodes": nodes.counts,
        "num_sampled_edges": edges.counts,
        "sources": edges.split(sources),
        "edge_ids": edges.split(torch.cat(walk.edge_ids)),
        "groups": nodes.split(groups - first_groups[batches]) if request.disjoint else [None] * count,
    }
    return list(map(Expansion, *(columns[name] for name in Expansion._fields)))


def _edge_indices(sources: Tensor, targets: Tensor, edges: _ByBatch) -> list[Tensor]:
    """Each batch's contiguous [2, E], cut from one tensor."""
    flat, at = sources.new_empty(2 * len(sources)), arange(sources)
    flat.scatter_(0, at + edges.starts.take(edges.batches), sources.take(edges.order))
    flat.scatter_(0, at + edges.starts.take(edges.batches + 1), targets.take(edges.order))
    return [part.view(2, -1) for part in parts_of(flat, [2 * size for size in edges.sizes])]


def _rowptrs(slots: Tensor, rows: _ByBatch, edges: _ByBatch) -> Sequence[Tensor]:
    """Each batch's offsets from 0, cut from one tensor."""
    stops = offsets(slots[rows.order])[1:] - edges.starts[rows.batches]
    flat = slots.new_zeros(len(slots) + len(rows.sizes)).index_copy_(0, arange(slots) + rows.batches + 1, stops)
    return parts_of(flat, [size + 1 for size in rows.sizes])
