"""All hops of each batch in turn, around any `draw`. Nodes are numbered by a sort, so static shapes stay fixed."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import Adjacency, Counters, Drawn, Expansion, Hop, Request, Weights, Workspace
from thanos_gnn.kernels.torch_ops.draw import draw
from thanos_gnn.kernels.torch_ops.rows import arange, offsets


def expand(
    graph: Adjacency, weights: Weights | None, gamma: float, request: Request, counters: Counters, workspace: Workspace
) -> list[Expansion]:
    own = partial(draw, graph.indptr, graph.indices, weights, gamma, stream=counters.stream)
    return expand_with(own, graph, request, counters)


def expand_with(
    draw: Callable[[Hop], Drawn], graph: Adjacency, request: Request, counters: Counters
) -> list[Expansion]:
    """`Backend.expand` with another way to draw a hop. If the request is static, only `draw` can wait."""
    seeds, num_nodes = request.seeds, len(graph.indptr) - 1
    if request.static:
        seeds = seeds.clamp(min=-1).masked_fill_(seeds >= num_nodes, -1)
        counters.bad_seeds.add_((seeds != request.seeds).sum())
    else:
        checks.check_ids("seeds", seeds, num_nodes)
    found, first = [], 0
    for size in request.sizes:
        own = slice(first, first + size)
        until = None if request.until is None else request.until[own]
        found.append(_one_batch(draw, graph, request._replace(seeds=seeds[own], until=until)))
        counters.stream.add_(1)
        first += size
    return found


def _one_batch(draw: Callable[[Hop], Drawn], graph: Adjacency, request: Request) -> Expansion:
    """A node is known by its key, group * N + node, or -1 for padding."""
    seeds, static, stride = request.seeds, request.static, max(len(graph.indptr) - 1, 1)
    keys = torch.where(seeds >= 0, seeds + arange(seeds) * stride * request.disjoint, -1)
    rowptr, hops, num_nodes = seeds.new_zeros(1), [], [len(seeds)]
    for depth, fanout in enumerate(request.fanouts):
        first = len(rowptr) - 1
        hop = _hop(graph, request, *_unpack(keys[first:], stride), fanout, depth, first)
        drawn = draw(hop) if hop.num_edges else Drawn(*[seeds[:0]] * 3, *[seeds[:0].float()] * 2)
        reached = torch.where(drawn.sources >= 0, keys.take(drawn.targets) // stride * stride + drawn.sources, -1)
        local, new = _number(keys, reached, static)
        hops.append(drawn._replace(sources=local))
        keys, rowptr = torch.cat([keys, new]), torch.cat([rowptr, hop.rowptr[1:] + rowptr[-1:]])
        num_nodes.append(len(new))

    groups, nodes = _unpack(torch.nn.functional.pad(keys, (0, int(static)), value=-1), stride)
    arms, sources, targets, probs, degree_over_k = map(torch.cat, zip(*hops, strict=True))
    rows = nodes[: len(rowptr) - 1]
    return Expansion(
        nodes=nodes,
        degrees=_look_up(graph.degrees, nodes, 0),
        edge_index=torch.stack([sources, targets]).remainder_(max(len(nodes), 1)),
        arms=arms,
        probs=probs,
        degree_over_k=degree_over_k,
        rowptr=rowptr,
        rows=torch.where(_first_positions(rows) == arange(rows), rows, -1),
        num_sampled_nodes=num_nodes,
        num_sampled_edges=[len(hop.arms) for hop in hops],
        sources=sources,
        edge_ids=arms if graph.edge_ids is None else _look_up(graph.edge_ids, arms, -1),
        groups=groups if request.disjoint else None,
    )


def _hop(graph: Adjacency, request: Request, groups: Tensor, rows: Tensor, fanout: int, depth: int, first: int) -> Hop:
    starts, stops = graph.indptr[rows.clamp(min=0)], graph.indptr[rows + 1]  # padding reads indptr[0] twice
    if request.until is not None:
        assert graph.times is not None
        stops, late, until = starts, stops, request.until[groups]
        for _ in range(graph.max_degree.bit_length()):  # a bisection of every row at once
            middle = (stops + late) // 2
            early = (middle < late) & (graph.times[middle.clamp(max=len(graph.times) - 1)] <= until)
            stops, late = torch.where(early, middle + 1, stops), torch.where(early, late, middle)
    if request.static:
        rowptr, num_edges = torch.arange(len(rows) + 1, device=rows.device) * fanout, len(rows) * fanout
    else:
        fanout = -1 if fanout >= graph.max_degree else fanout
        rowptr = offsets(stops - starts if fanout == -1 else (stops - starts).clamp_(max=fanout))
        num_edges = int(rowptr[-1])
    return Hop(rows, rowptr, num_edges, fanout, depth, first, None if request.until is None else stops)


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
