"""Every hop of several batches in one call. Threads take whole batches, or share each hop of a lone one."""

from itertools import accumulate

import numpy as np
import torch
from numba import prange

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import Adjacency, Counters, Expansion, Request, Weights, Workspace
from thanos_gnn.kernels.numba_ops.buffers import recycled
from thanos_gnn.kernels.numba_ops.draw import NO_IDS, Arrays, draw_rows, edge_cost, optional, policy_arrays
from thanos_gnn.kernels.numba_ops.eligible import holes_in
from thanos_gnn.kernels.numba_ops.frontier import open_rows, route
from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, inner, launch, parts_for, share, threaded
from thanos_gnn.kernels.numba_ops.numbering import enter, number, table_for, table_size
from thanos_gnn.kernels.room import effective, most_nodes, most_rows, with_room

_AHEAD = 32
_NO_ROUTES = np.empty((0, 0, 0, 3), np.int64)


@inner
def _look_up_part(part: int, parts: int, values: Array, ids: Array, padding: int, out: Array) -> None:
    first, last = share(part, parts, len(ids))
    for i in range(first, last):
        prefetch(values, ids[min(i + _AHEAD, last - 1)])
        out[i] = values[ids[i]] if ids[i] >= 0 else padding


@threaded
def _look_up(threads: int, values: Array, ids: Array, padding: int, out: Array) -> None:
    parts = parts_for(len(ids) * 10, threads)
    if parts == 1:
        _look_up_part(0, 1, values, ids, padding, out)
    else:
        for part in prange(parts):
            _look_up_part(np.int64(part), parts, values, ids, padding, out)


@allocating
def _expand_batch(
    threads: int, batch: int, table: Array, options: tuple, graph: Arrays, policy: Arrays, asked: Arrays, out: Arrays
) -> None:
    """Fill row `batch` of each of `out`. `counts` gets the bad seeds, and the nodes and edges of each hop."""
    cost, gamma, state, static, direct = options
    indptr, indices, all_degrees, all_edge_ids, times = graph
    all_seeds, all_until, all_excluded, offsets, fanouts, node_starts, routes = asked
    nodes, degrees, groups, firsts, rows = out[0][batch], out[1][batch], out[2][batch], out[3][batch], out[4][batch]
    rowptr, starts, stops, edge_index = out[5][batch], out[6][batch], out[7][batch], out[8][batch]
    padded_sources, arms, edge_ids = out[9][batch], out[10][batch], out[11][batch]
    probs, scale, counts = out[12][batch], out[13][batch], out[14][batch]
    own, hops, room = slice(offsets[batch], offsets[batch + 1]), len(fanouts), len(arms)
    low, high = holes_in(all_excluded, batch * len(indices), (batch + 1) * len(indices))
    excluded, lanes = np.empty(high - low, np.int64), max(routes.shape[2], 1)
    for i in range(len(excluded)):
        excluded[i] = all_excluded[low + i] - batch * len(indices)

    counts[:] = 0
    seeds, until = all_seeds[own], all_until[own]
    for i, seed in enumerate(seeds):
        nodes[i] = seed if 0 <= seed < len(all_degrees) else -1
        counts[0] += nodes[i] < 0 and not (static and seed == -1)
        if len(groups):
            groups[i] = i if nodes[i] >= 0 else -1
    first, last, edges = 0, len(seeds), 0
    enter(table, direct, groups, nodes, firsts[:last])
    rowptr[0], counts[1] = 0, last

    sources, targets = edge_index[:room], edge_index[room:]
    for depth, fanout in enumerate(fanouts):
        at, end = first * lanes, last * lanes
        frontier = (rows if len(routes) else nodes)[at:end], rowptr[at : end + 1], starts[at:end], stops[at:end]
        hop = *frontier, excluded, fanout, depth, at
        if len(routes):
            route(node_starts, routes[depth], nodes[first:last], frontier[0], frontier[2], frontier[1][1:])
        open_rows(indptr, times, until, groups[first:last], routes.shape[2], static, hop)
        begin, edges = edges, rowptr[end]
        counts[2 + hops + depth] = edges - begin
        if edges > room:
            return
        if depth == hops - 1:  # the number of edges is now known, so close the gap between edge_index's rows
            for edge in range(begin):
                edge_index[edges + edge] = targets[edge]
            targets = edge_index[edges:]
        if edges > begin:
            parts = parts_for((edges - begin) * cost, threads)
            draw_rows(parts, gamma, state + batch, indptr, indices, policy, hop, (arms, sources, targets, probs, scale))
        for target in range(first, last * (lanes > 1)):
            targets[rowptr[target * lanes] : rowptr[(target + 1) * lanes]] = target
        first, last = last, number(table, direct, groups, nodes, last, sources[begin:edges], targets[begin:edges])
        if static:
            padding, last = slice(last, first + edges - begin + 1), first + edges - begin
            nodes[padding] = groups[padding] = -1
        counts[2 + depth] = last - first

    if len(groups):  # a node may be in many groups, and only its first copy learns
        enter(table[: table_for(first, len(table))], direct, groups[:0], nodes, firsts[:first])
    else:
        for i in range(len(seeds), first):
            firsts[i] = nodes[i]
    for i in range(first * (len(routes) > 0)):
        if firsts[i] < 0:
            rows[i * lanes : (i + 1) * lanes] = -1
    _look_up(threads, all_degrees, nodes[: last + static], 0, degrees)
    if len(all_edge_ids):
        _look_up(threads, all_edge_ids, arms[:edges], -1, edge_ids)
    for edge in range(0 if len(all_edge_ids) else edges):
        edge_ids[edge] = arms[edge]
    for edge in range(edges):
        padded_sources[edge] = sources[edge]
    for edge in range(edges if static else 0):
        if sources[edge] < 0:
            sources[edge] = targets[edge] = last


@threaded
def _expand(
    threads: int, tables: Array, options: tuple, graph: Arrays, policy: Arrays, asked: Arrays, out: Arrays
) -> None:
    """With several `tables`, each serves one thread's batches."""
    batches = len(out[0])
    if len(tables) == 1:
        for batch in range(batches):
            _expand_batch(threads, batch, tables[0], options, graph, policy, asked, out)
    else:
        for part in prange(len(tables)):
            for batch in range(np.int64(part), batches, len(tables)):
                _expand_batch(np.int64(1), batch, tables[part], options, graph, policy, asked, out)


def expand(
    graph: Adjacency, weights: Weights | None, gamma: float, request: Request, counters: Counters, workspace: Workspace
) -> list[Expansion]:
    static, batches, hops, cost = request.static, len(request.sizes), len(request.fanouts), edge_cost(weights)
    num_nodes, stream = graph.num_nodes, counters.stream.numpy()
    fanouts = request.fanouts if static else [effective(fanout, graph) for fanout in request.fanouts]
    arrays = graph.indptr.numpy(), graph.indices.numpy(), *map(optional, (graph.degrees, graph.edge_ids, graph.times))
    routes = (
        (NO_IDS, _NO_ROUTES)
        if request.routes is None
        else (request.routes.node_starts.numpy(), request.routes.table.numpy())
    )
    given = map(optional, (request.seeds, request.until, request.excluded))
    asked = *given, np.array([0, *accumulate(request.sizes)]), np.array(fanouts), *routes

    def attempt(room: int) -> tuple[int, tuple[Arrays, list[list[int]]]]:
        max_nodes, max_rows = most_nodes(graph, request, room), most_rows(graph, request, room)
        lengths = {
            "nodes": max_nodes,
            "degrees": max_nodes,
            "groups": max_nodes * request.disjoint,
            "firsts": max_nodes,
            "rows": max_rows * (request.routes is not None),
            "rowptr": max_rows,
            "starts": max_rows * request.has_ranges,
            "stops": max_rows * request.has_ranges,
            "edge_index": 2 * room,
            "sources": room,
            "arms": room,
            "edge_ids": room,
        }
        out = (
            *(recycled(workspace, name, np.int64, batches, length) for name, length in lengths.items()),
            *(recycled(workspace, name, np.float32, batches, room) for name in ("probs", "scale")),
            np.empty((batches, 2 + 2 * hops), np.int64),
        )
        size, direct = table_size(num_nodes, max_nodes, request.disjoint)
        options = cost, float(gamma), int(stream[0]), static, direct

        def run(threads: int) -> None:
            # A large batch keeps more threads busy than there may be batches.
            whole = 2 * batches > threads or room * cost < 10**6
            tables = recycled(workspace, "tables", np.int32, min(batches, threads) if whole else 1, size)
            _expand(threads, tables, options, arrays, policy_arrays(weights), asked, out)

        launch(run, batches * room * cost)
        counts = out[-1].tolist()
        if not static and any(count[0] for count in counts):
            checks.check_ids("seeds", request.seeds, num_nodes)
        return max(sum(count[2 + hops :]) for count in counts), (out, counts)

    out, counts = with_room(attempt, graph, request, workspace)
    stream[0] += batches
    if bad := sum(count[0] for count in counts):
        counters.bad_seeds.add_(bad)
    return [_trimmed(out, i, count[1 : 2 + hops], count[2 + hops :], request) for i, count in enumerate(counts)]


def _trimmed(out: Arrays, i: int, per_hop: list[int], edges_per_hop: list[int], request: Request) -> Expansion:
    nodes, degrees, groups, firsts, rows, rowptr, _, _, edge_index, sources, arms, edge_ids, probs, scale, _ = out
    num_rows, num_edges, tensor = sum(per_hop[:-1]) * request.lanes, sum(edges_per_hop), torch.from_numpy
    own_nodes, own_edges = (i, slice(sum(per_hop) + request.static)), (i, slice(num_edges))
    return Expansion(
        tensor(nodes[own_nodes]),
        tensor(degrees[own_nodes]),
        tensor(edge_index[i, : 2 * num_edges].reshape(2, num_edges)),
        tensor(arms[own_edges]),
        tensor(probs[own_edges]),
        tensor(scale[own_edges]),
        tensor(rowptr[i, : num_rows + 1]),
        tensor((firsts if request.routes is None else rows)[i, :num_rows]),
        per_hop,
        edges_per_hop,
        tensor(sources[own_edges]),
        tensor(edge_ids[own_edges]),
        tensor(groups[own_nodes]) if request.disjoint else None,
    )
