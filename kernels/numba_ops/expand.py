"""Every hop of several batches in one call. Threads take whole batches, or share each hop of a lone one."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.capacity import effective, most_nodes, most_rows, with_capacity
from thanos_gnn.kernels.numba_ops.buffers import recycled
from thanos_gnn.kernels.numba_ops.calls import in_parts
from thanos_gnn.kernels.numba_ops.draw import method_for, new_slots, optional
from thanos_gnn.kernels.numba_ops.frontier import open_rows, route_nodes
from thanos_gnn.kernels.numba_ops.gather import look_up
from thanos_gnn.kernels.numba_ops.hop import NO_ASKERS, NO_IDS, Rows, Slots
from thanos_gnn.kernels.numba_ops.launch import Array, fill, inner, parts_for, run, team_for, threaded
from thanos_gnn.kernels.numba_ops.numbering import enter, number, table_for, table_size
from thanos_gnn.kernels.types import Adjacency, Counters, Expansion, Request, Weights, Workspace

_NO_ROUTES = np.empty((0, 0, 0, 3), np.int64)
_ANY_HOP = 0, Rows(NO_IDS, NO_IDS, NO_IDS, NO_IDS, NO_IDS, 0, 0, 0, NO_ASKERS), new_slots(0)
"""Arguments of the types that `_expand` gives a draw after its inputs."""


class _Plan(NamedTuple):
    """How `_expand` goes about its work."""

    fork: int
    threads: int
    """For each batch."""
    draw: int
    look_up: int
    """The addresses of these two kernels."""
    cost: int
    state: int
    static: bool
    direct: bool


class _Asked(NamedTuple):
    """A `Request`, and what it needs of the graph besides a draw's inputs."""

    indptr: Array
    degrees: Array
    edge_ids: Array
    times: Array
    seeds: Array
    since: Array
    until: Array
    excluded: Array
    """Each batch's arms, end to end."""
    offsets: Array
    """[2, batches + 1]: where each batch's seeds start, and its excluded arms."""
    fanouts: Array
    node_starts: Array
    routes: Array
    askers: Array = NO_ASKERS
    """Always empty. A global array would be read-only to Numba, and so of another type."""


class _Buffers(NamedTuple):
    """Each has a row for each batch. Most are fields of `Expansion`."""

    nodes: Array
    degrees: Array
    groups: Array
    firsts: Array
    """`nodes`, with -1 for all but the first copy of each."""
    rows: Array
    rowptr: Array
    starts: Array
    stops: Array
    edge_index: Array
    sources: Array
    arms: Array
    edge_ids: Array
    probs: Array
    degree_over_k: Array
    counts: Array
    """Zeros at first. The bad seeds, then the nodes of each hop, then the edges of each."""


@inner
def _copy(values: Array, out: Array, at: int, count: int) -> None:
    for i in range(np.uint64(count)):
        out[np.uint64(at) + i] = values[i]


@inner
def _strays(sources: Array, arms: Array, num_nodes: int) -> int:
    count = 0
    for i in range(np.uint64(len(sources))):
        count += (np.uint64(sources[i]) >= np.uint64(num_nodes)) & (arms[i] >= 0)
    return count


@threaded
def _expand(
    part: int, parts: int, plan: _Plan, inputs: tuple[Any, ...], asked: _Asked, tables: Array, out: _Buffers
) -> int:
    """Returns a negative number if a draw failed, and a positive one if it met a source that is no node.

    A batch that does not fit stops at the hop that overflows.
    """
    table, routes, static, direct = tables[part], asked.routes, plan.static, plan.direct
    hops, capacity, per_node = len(asked.fanouts), out.arms.shape[1], max(routes.shape[2], 1)
    seed_offsets, excluded_offsets = asked.offsets[0], asked.offsets[1]
    for batch in range(part, len(out.nodes), parts):
        nodes, groups, firsts, rowptr = out.nodes[batch], out.groups[batch], out.firsts[batch], out.rowptr[batch]
        rows, counts = out.rows[batch] if len(routes) else nodes, out.counts[batch]
        bad_seeds, num_nodes, num_edges = counts[:1], counts[1 : 2 + hops], counts[2 + hops :]
        edge_index, arms = out.edge_index[batch], out.arms[batch]
        sources, targets = edge_index[:capacity], edge_index[capacity:]
        first_seed, last_seed = seed_offsets[batch], seed_offsets[batch + 1]
        excluded = asked.excluded[excluded_offsets[batch] : excluded_offsets[batch + 1]]
        since, until = asked.since[first_seed:], asked.until[first_seed:]

        first, last, edges = 0, last_seed - first_seed, 0
        for i in range(last):
            seed = asked.seeds[first_seed + i]
            nodes[i] = seed if 0 <= seed < len(asked.degrees) else -1
            if nodes[i] < 0 and not (static and seed == -1):
                bad_seeds[0] += 1
            if len(groups):
                groups[i] = i if nodes[i] >= 0 else -1
        enter(table, direct, groups, nodes, firsts[:last])
        rowptr[0], num_nodes[0] = 0, last

        for depth in range(hops):
            at, end = first * per_node, last * per_node
            starts, stops = out.starts[batch][at:end], out.stops[batch][at:end]
            fanout = asked.fanouts[depth]
            hop = Rows(rows[at:end], rowptr[at : end + 1], starts, stops, excluded, fanout, depth, at, asked.askers)
            if len(routes):
                route_nodes(asked.node_starts, routes[depth], nodes[first:last], hop)
            open_rows(asked.indptr, asked.times, since, until, groups[first:], routes.shape[2], static, hop)
            begin, edges = edges, rowptr[end]
            num_edges[depth] = edges - begin
            if edges > capacity:
                break
            if depth == hops - 1:  # the number of edges is now known, so close the gap between edge_index's rows
                _copy(targets, edge_index, edges, begin)
                targets = edge_index[edges:]
            slots = Slots(arms, sources, targets, out.probs[batch], out.degree_over_k[batch])
            threads = parts_for((edges - begin) * plan.cost, plan.threads)
            status = in_parts(plan.fork, plan.draw, threads, (inputs, plan.state + batch, hop, slots))
            if status < 0:
                return status
            if _strays(sources[begin:edges], arms[begin:edges], len(asked.degrees)):
                return 1
            if per_node > 1:
                for target in range(first, last):
                    fill(targets, rowptr[target * per_node], rowptr[(target + 1) * per_node], target)
            first, last = last, number(table, direct, groups, nodes, last, sources[begin:edges], targets[begin:])
            if static:
                fill(nodes, last, first + edges - begin + 1, -1)
                fill(groups, last, min(first + edges - begin + 1, len(groups)), -1)
                last = first + edges - begin
            num_nodes[depth + 1] = last - first
        if edges > capacity:
            continue

        if len(groups):  # a node may be in many groups, and only its first copy learns
            enter(table[: table_for(first, len(table))], direct, groups[:0], nodes, firsts[:first])
        else:
            for i in range(num_nodes[0], first):
                firsts[i] = nodes[i]
        if len(routes):
            for i in range(first):
                if firsts[i] < 0:
                    fill(rows, i * per_node, (i + 1) * per_node, -1)
        found = asked.degrees, nodes[: last + 1 if static else last], np.int64(0), out.degrees[batch]
        in_parts(plan.fork, plan.look_up, parts_for(10 * last, plan.threads), found)
        if len(asked.edge_ids):
            found = asked.edge_ids, arms[:edges], np.int64(-1), out.edge_ids[batch]
            in_parts(plan.fork, plan.look_up, parts_for(10 * edges, plan.threads), found)
        else:
            _copy(arms, out.edge_ids[batch], 0, edges)
        _copy(sources, out.sources[batch], 0, edges)
        if static:
            for edge in range(edges):
                if sources[edge] < 0:
                    sources[edge] = targets[edge] = last
    return 0


def expand(
    graph: Adjacency, weights: Weights | None, gamma: float, request: Request, counters: Counters, workspace: Workspace
) -> list[Expansion]:
    static, batches, hops = request.static, len(request.sizes), len(request.fanouts)
    asked, stream = _arrays(graph, request), counters.stream.numpy()
    draw, inputs, cost = method_for(asked.indptr, graph.indices.numpy(), graph.tickets, weights, gamma)
    kernels = draw.address(inputs, *_ANY_HOP), look_up.address(NO_IDS, NO_IDS, 0, NO_IDS)

    def attempt(capacity: int) -> tuple[int, tuple[_Buffers, int, list[tuple[list[int], list[int]]]]]:
        out, team = _buffers(graph, request, capacity, workspace), team_for(batches * capacity * cost)
        # A large batch keeps more threads busy than there may be batches.
        parts = min(batches, team.size) if 2 * batches > team.size or capacity * cost < 10**6 else 1
        size, direct = table_size(graph.num_nodes, out.nodes.shape[1], request.disjoint)
        plan = _Plan(team.fork, team.size if parts == 1 else 1, *kernels, cost, int(stream[0]), static, direct)
        tables = recycled(workspace, "tables", np.int32, parts, size)
        if run(_expand, team, parts, plan, inputs, asked, tables, out):
            raise checks.stray_source(graph.num_nodes)
        counts = out.counts.tolist()
        bad_seeds, sizes = sum(row[0] for row in counts), [(row[1 : 2 + hops], row[2 + hops :]) for row in counts]
        if bad_seeds and not static:
            checks.check_ids("seeds", request.seeds, graph.num_nodes)
        return max(sum(edges) for _, edges in sizes), (out, bad_seeds, sizes)

    out, bad_seeds, sizes = with_capacity(attempt, graph, request, workspace)
    stream[0] += batches
    if bad_seeds:
        counters.bad_seeds.add_(bad_seeds)
    return [_trimmed(out, i, nodes, edges, request) for i, (nodes, edges) in enumerate(sizes)]


def _arrays(graph: Adjacency, request: Request) -> _Asked:
    offsets, excluded = np.zeros((2, len(request.sizes) + 1), np.int64), optional(request.excluded)
    offsets[0, 1:] = list(accumulate(request.sizes))
    if len(excluded):
        num_edges = graph.indices.shape[0]
        offsets[1] = excluded.searchsorted(np.arange(offsets.shape[1]) * num_edges)
        excluded = excluded % max(num_edges, 1)
    fanouts = request.fanouts if request.static else [effective(fanout, graph) for fanout in request.fanouts]
    routes = request.routes
    return _Asked(
        graph.indptr.numpy(),
        np.ascontiguousarray(graph.degrees.numpy(), np.int64),  # `look_up` is compiled for no other kind
        np.ascontiguousarray(optional(graph.edge_ids), np.int64),
        optional(graph.times),
        request.seeds.numpy(),
        optional(request.since),
        optional(request.until),
        np.ascontiguousarray(excluded, np.int64),
        offsets,
        np.array(fanouts, np.int64),
        NO_IDS if routes is None else routes.node_starts.numpy(),
        _NO_ROUTES if routes is None else routes.table.numpy(),
    )


def _buffers(graph: Adjacency, request: Request, capacity: int, workspace: Workspace) -> _Buffers:
    batches = len(request.sizes)
    max_nodes, max_rows = most_nodes(graph, request, capacity), most_rows(graph, request, capacity)

    def buffer(name: str, length: int, dtype: type = np.int64) -> Array:
        return recycled(workspace, name, dtype, batches, length)

    return _Buffers(
        buffer("nodes", max_nodes),
        buffer("degrees", max_nodes),
        buffer("groups", max_nodes if request.disjoint else 0),
        buffer("firsts", max_nodes),
        buffer("rows", 0 if request.routes is None else max_rows),
        buffer("rowptr", max_rows),
        buffer("starts", max_rows),
        buffer("stops", max_rows),
        buffer("edge_index", 2 * capacity),
        buffer("sources", capacity),
        buffer("arms", capacity),
        buffer("edge_ids", capacity),
        buffer("probs", capacity, np.float32),
        buffer("degree_over_k", capacity, np.float32),
        np.zeros((batches, 2 + 2 * len(request.fanouts)), np.int64),
    )


def _trimmed(out: _Buffers, i: int, per_hop: list[int], edges_per_hop: list[int], request: Request) -> Expansion:
    num_rows, num_edges, tensor = sum(per_hop[:-1]) * request.rows_per_node, sum(edges_per_hop), torch.from_numpy
    nodes, edges = (i, slice(sum(per_hop) + request.spare_nodes)), (i, slice(num_edges))
    return Expansion(
        tensor(out.nodes[nodes]),
        tensor(out.degrees[nodes]),
        tensor(out.edge_index[i, : 2 * num_edges].reshape(2, num_edges)),
        tensor(out.arms[edges]),
        tensor(out.probs[edges]),
        tensor(out.degree_over_k[edges]),
        tensor(out.rowptr[i, : num_rows + 1]),
        tensor((out.firsts if request.routes is None else out.rows)[i, :num_rows]),
        per_hop,
        edges_per_hop,
        tensor(out.sources[edges]),
        tensor(out.edge_ids[edges]),
        tensor(out.groups[nodes]) if request.disjoint else None,
    )
