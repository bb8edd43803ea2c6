"""All hops of each batch, around any `draw`. Nodes are numbered by a sort, so static shapes stay fixed."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.capacity import effective
from thanos_gnn.kernels.torch_ops.draw import draw
from thanos_gnn.kernels.torch_ops.eligible import arm_at, rank_of, whole
from thanos_gnn.kernels.torch_ops.rows import arange, bisect, offsets
from thanos_gnn.kernels.types import (
    ALWAYS,
    Adjacency,
    Askers,
    Counters,
    Drawn,
    Expansion,
    Hop,
    Request,
    Weights,
    Workspace,
)

InTime = Callable[..., tuple[Tensor, Tensor]]
"""`in_time` for some rows and their limits."""


def expand(
    graph: Adjacency, weights: Weights | None, gamma: float, request: Request, counters: Counters, workspace: Workspace
) -> list[Expansion]:
    draw_hop = partial(draw, graph.indptr, graph.indices, weights, gamma, stream=counters.stream)
    return expand_with(draw_hop, graph, request, counters)


def expand_with(
    draw: Callable[[Hop], Drawn], graph: Adjacency, request: Request, counters: Counters
) -> list[Expansion]:
    """`Sampling.expand` with another way to draw a hop. If the request is static, only `draw` can wait."""
    seeds, num_nodes = request.seeds, graph.num_nodes
    if request.static:
        seeds = seeds.clamp(min=-1).masked_fill_(seeds >= num_nodes, -1)
        counters.bad_seeds.add_((seeds != request.seeds).sum())
    else:
        checks.check_ids("seeds", seeds, num_nodes)
    found, first = [], 0
    for batch, size in enumerate(request.sizes):
        part = slice(first, first + size)
        until, since = (None if times is None else times[part] for times in (request.until, request.since))
        excluded = None if request.excluded is None else request.excluded - batch * len(graph.indices)
        alone = request._replace(seeds=seeds[part], until=until, since=since, excluded=excluded)
        found.append(_walk(draw, graph, alone))
        counters.stream.add_(1)
        first += size
    return found


def _walk(draw: Callable[[Hop], Drawn], graph: Adjacency, request: Request) -> Expansion:
    """A node is known by its key, group * N + node, or -1 for padding."""
    seeds, static, stride, per_node = request.seeds, request.static, max(graph.num_nodes, 1), request.rows_per_node
    keys = torch.where(seeds >= 0, arange(seeds) * stride + seeds, -1) if request.disjoint else seeds
    rowptr, rows, hops, num_nodes = seeds.new_zeros(1), [], [], [len(seeds)]
    ranges_of, none = partial(in_time, graph.indptr, graph.times, graph.max_degree), seeds[:0]
    for depth in range(len(request.fanouts)):
        first = len(keys) - num_nodes[-1]
        hop = hop_of(graph, request, *_unpack(keys[first:], stride), depth, first * per_node, ranges_of)
        drawn = draw(hop) if hop.num_edges else Drawn(none, none, none, none.float(), none.float())
        check_sources(drawn, graph.num_nodes)
        targets = drawn.targets // per_node
        reached = torch.where(drawn.sources >= 0, keys.take(targets) // stride * stride + drawn.sources, -1)
        local, new = number(keys, reached, static)
        hops.append(drawn._replace(sources=local, targets=targets))
        rows.append(hop.rows)
        keys, rowptr = torch.cat([keys, new]), torch.cat([rowptr, hop.rowptr[1:] + rowptr[-1:]])
        num_nodes.append(len(new))

    groups, nodes = _unpack(torch.nn.functional.pad(keys, (0, request.spare_nodes), value=-1), stride)
    arms, sources, targets, probs, degree_over_k = map(torch.cat, zip(*hops, strict=True))
    expanded = nodes[: sum(num_nodes[:-1])]
    is_first = first_positions(expanded) == arange(expanded)
    return Expansion(
        nodes=nodes,
        degrees=_look_up(graph.degrees, nodes, 0),
        edge_index=torch.stack([sources, targets]).remainder_(max(len(nodes), 1)),
        arms=arms,
        probs=probs,
        degree_over_k=degree_over_k,
        rowptr=rowptr,
        rows=torch.where(is_first[:, None], torch.cat(rows).view(-1, per_node), -1).flatten(),
        num_sampled_nodes=num_nodes,
        num_sampled_edges=[len(hop.arms) for hop in hops],
        sources=sources,
        edge_ids=arms.clone() if graph.edge_ids is None else _look_up(graph.edge_ids, arms, -1),
        groups=groups if request.disjoint else None,
    )


def check_sources(drawn: Drawn, num_nodes: int) -> None:
    if drawn.sources.is_cpu and ((drawn.sources // max(num_nodes, 1) != 0) & (drawn.arms >= 0)).any():
        raise checks.stray_source(num_nodes)


def hop_of(
    graph: Adjacency,
    request: Request,
    groups: Tensor,
    nodes: Tensor,
    depth: int,
    first: int,
    ranges_of: InTime,
    askers: Askers | None = None,
) -> Hop:
    """The hop that expands `nodes`. They are of one batch, or else `askers` says whose each row is."""
    fanout, routes, excluded, rows = request.fanouts[depth], request.routes, request.excluded, nodes
    most: Tensor | int = effective(fanout, graph)
    if routes is not None:
        kinds = torch.searchsorted(routes.node_starts, nodes, right=True) - 1
        shifts, most, windows = routes.table[depth, kinds].flatten(0, 1).unbind(1)
        nodes, groups = (values.repeat_interleave(request.rows_per_node) for values in (nodes, groups))
        rows = torch.where(most > 0, nodes + shifts, -1)
    limits = [times[groups] for times in (request.until, request.since) if times is not None]
    starts, stops = ranges_of(rows, *limits) if limits else whole(graph.indptr, rows)
    shift = 0 if askers is None else askers.batches * len(graph.indices)  # to the batch's part of `excluded`
    ends = rank_of(stops + shift, excluded)
    degrees = ends - rank_of(starts + shift, excluded)
    if routes is not None:
        starts = torch.where(degrees > windows, arm_at(ends - windows, excluded) - shift, starts)
        degrees = degrees.minimum(windows)
    if request.static:
        rowptr, num_edges = torch.arange(len(rows) + 1, device=rows.device) * fanout, len(rows) * fanout
    else:
        fanout = -1 if fanout >= graph.max_degree and routes is None else fanout
        rowptr = offsets(degrees.clamp(max=most))
        num_edges = int(rowptr[-1])
    ranges = (starts, stops) if request.has_ranges else None
    return Hop(rows, rowptr, num_edges, fanout, depth, first, ranges, excluded, graph.tickets, askers)


def in_time(
    indptr: Tensor, times: Tensor | None, max_degree: int, rows: Tensor, until: Tensor, since: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Where the arms within each row's limits start and stop, by bisections of all at once."""
    assert times is not None
    starts, stops = whole(indptr, rows)
    stops = bisect(times, starts, stops, max_degree, until.ge)
    if since is not None:
        starts = bisect(times, starts, stops, max_degree, lambda time: (time > ALWAYS) & (time < since))
    return starts, stops


def number(known: Tensor, reached: Tensor, static: bool) -> tuple[Tensor, Tensor]:
    """The local id of each key that was `reached`, and the new keys in order."""
    base = len(known)
    owners = first_positions(torch.cat([known, reached]))[base:]
    new = (owners == base + arange(reached)) & (reached >= 0)
    ranks = new.cumsum(0) - 1
    local = torch.where(owners < base, owners, base + ranks[(owners - base).clamp_(min=0)])
    if static:  # all that are not new go to one slot past the end
        slots = torch.where(new, ranks, len(reached))
        keys = reached.new_full((len(reached) + 1,), -1).scatter_(0, slots, reached)[:-1]
    else:
        keys = reached[new]
    return local.masked_fill_(reached < 0, -1), keys


def first_positions(keys: Tensor) -> Tensor:
    """For each key, where it first appears."""
    ordered, order = keys.sort(stable=True)
    return torch.empty_like(order).scatter_(0, order, order[torch.searchsorted(ordered, ordered)])


def _unpack(keys: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    return keys // stride, torch.where(keys >= 0, keys % stride, -1)


def _look_up(values: Tensor, ids: Tensor, padding: int) -> Tensor:
    return values.take(ids).masked_fill_(ids < 0, padding) if len(values) else torch.full_like(ids, padding)
