"""All hops of each batch, around any `draw`. Nodes are numbered by a sort, so static shapes stay fixed."""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.room import effective
from thanos_gnn.kernels.torch_ops.draw import draw
from thanos_gnn.kernels.torch_ops.eligible import arm_at, rank_of, whole
from thanos_gnn.kernels.torch_ops.rows import arange, offsets
from thanos_gnn.kernels.types import Adjacency, Counters, Drawn, Expansion, Hop, Request, Weights, Workspace

DrawMany = Callable[[list[Hop], Tensor], list[Drawn]]
_Walk = Generator[Any, Drawn, None]
"""Yields each `Hop` of a batch and is sent what that drew, then yields the `Expansion`."""


def expand(
    graph: Adjacency, weights: Weights | None, gamma: float, request: Request, counters: Counters, workspace: Workspace
) -> list[Expansion]:
    own = partial(draw, graph.indptr, graph.indices, weights, gamma, stream=counters.stream)
    return expand_with(own, graph, request, counters)


def expand_with(
    draw: Callable[[Hop], Drawn], graph: Adjacency, request: Request, counters: Counters
) -> list[Expansion]:
    """`Backend.expand` with another way to draw a hop. If the request is static, only `draw` can wait."""

    def draw_one(hops: list[Hop], stream: Tensor) -> list[Drawn]:
        none = hops[0].rows[:0]
        return [draw(*hops) if hops[0].num_edges else Drawn(none, none, none, none.float(), none.float())]

    return [_in_step(draw_one, [walk], request, counters)[0] for walk in _walks(graph, request, counters)]


def expand_together(draw: DrawMany, graph: Adjacency, request: Request, counters: Counters) -> list[Expansion]:
    """The same, but `draw` gets a hop of every batch at once, even with no edge, and the first batch's stream."""
    return _in_step(draw, _walks(graph, request, counters), request, counters)


def _in_step(draw: DrawMany, walks: list[_Walk], request: Request, counters: Counters) -> list[Expansion]:
    steps = [next(walk) for walk in walks]
    for _ in request.fanouts:
        steps = [walk.send(drawn) for walk, drawn in zip(walks, draw(steps, counters.stream), strict=True)]
    counters.stream.add_(len(walks))
    return steps


def _walks(graph: Adjacency, request: Request, counters: Counters) -> list[_Walk]:
    seeds, num_nodes = request.seeds, graph.num_nodes
    if request.static:
        seeds = seeds.clamp(min=-1).masked_fill_(seeds >= num_nodes, -1)
        counters.bad_seeds.add_((seeds != request.seeds).sum())
    else:
        checks.check_ids("seeds", seeds, num_nodes)
    walks, first = [], 0
    for batch, size in enumerate(request.sizes):
        own = slice(first, first + size)
        until = None if request.until is None else request.until[own]
        excluded = None if request.excluded is None else request.excluded - batch * len(graph.indices)
        walks.append(_walk(graph, request._replace(seeds=seeds[own], until=until, excluded=excluded)))
        first += size
    return walks


def _walk(graph: Adjacency, request: Request) -> _Walk:
    """A node is known by its key, group * N + node, or -1 for padding."""
    seeds, static, stride, lanes = request.seeds, request.static, max(graph.num_nodes, 1), request.lanes
    keys = torch.where(seeds >= 0, seeds + arange(seeds) * stride * request.disjoint, -1)
    rowptr, rows, hops, num_nodes = seeds.new_zeros(1), [], [], [len(seeds)]
    for depth in range(len(request.fanouts)):
        first = len(keys) - num_nodes[-1]
        hop = _hop(graph, request, *_unpack(keys[first:], stride), depth, first * lanes)
        drawn = yield hop
        if drawn.sources.is_cpu and ((drawn.sources // stride != 0) & (drawn.arms >= 0)).any():
            raise checks.stray_source(graph.num_nodes)
        targets = drawn.targets // lanes
        reached = torch.where(drawn.sources >= 0, keys.take(targets) // stride * stride + drawn.sources, -1)
        local, new = _number(keys, reached, static)
        hops.append(drawn._replace(sources=local, targets=targets))
        rows.append(hop.rows)
        keys, rowptr = torch.cat([keys, new]), torch.cat([rowptr, hop.rowptr[1:] + rowptr[-1:]])
        num_nodes.append(len(new))

    groups, nodes = _unpack(torch.nn.functional.pad(keys, (0, int(static)), value=-1), stride)
    arms, sources, targets, probs, degree_over_k = map(torch.cat, zip(*hops, strict=True))
    expanded = nodes[: sum(num_nodes[:-1])]
    is_first = _first_positions(expanded) == arange(expanded)
    yield Expansion(
        nodes=nodes,
        degrees=_look_up(graph.degrees, nodes, 0),
        edge_index=torch.stack([sources, targets]).remainder_(max(len(nodes), 1)),
        arms=arms,
        probs=probs,
        degree_over_k=degree_over_k,
        rowptr=rowptr,
        rows=torch.where(is_first[:, None], torch.cat(rows).view(-1, lanes), -1).flatten(),
        num_sampled_nodes=num_nodes,
        num_sampled_edges=[len(hop.arms) for hop in hops],
        sources=sources,
        edge_ids=arms.clone() if graph.edge_ids is None else _look_up(graph.edge_ids, arms, -1),
        groups=groups if request.disjoint else None,
    )


def _hop(graph: Adjacency, request: Request, groups: Tensor, nodes: Tensor, depth: int, first: int) -> Hop:
    fanout, routes, excluded, rows = request.fanouts[depth], request.routes, request.excluded, nodes
    most: Tensor | int = effective(fanout, graph)
    if routes is not None:
        kinds = torch.searchsorted(routes.node_starts, nodes, right=True) - 1
        shifts, most, windows = routes.table[depth, kinds].flatten(0, 1).unbind(1)
        nodes, groups = (values.repeat_interleave(request.lanes) for values in (nodes, groups))
        rows = torch.where(most > 0, nodes + shifts, -1)
    starts, stops = whole(graph.indptr, rows)
    if request.until is not None:
        stops = _not_later(graph, starts, stops, request.until[groups])
    ends = rank_of(stops, excluded)
    degrees = ends - rank_of(starts, excluded)
    if routes is not None:
        starts, degrees = (
            torch.where(degrees > windows, arm_at(ends - windows, excluded), starts),
            degrees.minimum(windows),
        )
    if request.static:
        rowptr, num_edges = torch.arange(len(rows) + 1, device=rows.device) * fanout, len(rows) * fanout
    else:
        fanout = -1 if fanout >= graph.max_degree and routes is None else fanout
        rowptr = offsets(degrees.clamp(max=most))
        num_edges = int(rowptr[-1])
    ranges = (starts, stops) if request.has_ranges else None
    return Hop(rows, rowptr, num_edges, fanout, depth, first, ranges, excluded, graph.tickets)


def _not_later(graph: Adjacency, low: Tensor, high: Tensor, until: Tensor) -> Tensor:
    """Where each range's arms pass its time, by a bisection of all at once."""
    assert graph.times is not None
    for _ in range(graph.max_degree.bit_length()):
        middle = (low + high) // 2
        early = (middle < high) & (graph.times[middle.clamp(max=len(graph.times) - 1)] <= until)
        low, high = torch.where(early, middle + 1, low), torch.where(early, high, middle)
    return low


def _number(known: Tensor, reached: Tensor, static: bool) -> tuple[Tensor, Tensor]:
    """The local id of each key that was `reached`, and the new keys in order."""
    base = len(known)
    owners = _first_positions(torch.cat([known, reached]))[base:]
    new = (owners == base + arange(reached)) & (reached >= 0)
    ranks = new.cumsum(0) - 1
    local = torch.where(owners < base, owners, base + ranks[(owners - base).clamp_(min=0)])
    if static:  # all that are not new go to one slot past the end
        keys = reached.new_full((len(reached) + 1,), -1).scatter_(0, torch.where(new, ranks, len(reached)), reached)[
            :-1
        ]
    else:
        keys = reached[new]
    return local.masked_fill_(reached < 0, -1), keys


def _first_positions(keys: Tensor) -> Tensor:
    """For each key, where it first appears."""
    ordered, order = keys.sort(stable=True)
    return torch.empty_like(order).scatter_(0, order, order[torch.searchsorted(ordered, ordered)])


def _unpack(keys: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    return keys // stride, torch.where(keys >= 0, keys % stride, -1)


def _look_up(values: Tensor, ids: Tensor, padding: int) -> Tensor:
    return values.take(ids).masked_fill_(ids < 0, padding) if len(values) else torch.full_like(ids, padding)
