"""Every hop of several batches in one call. Threads take whole batches, or share each hop of a lone one."""

from itertools import accumulate

import numpy as np
import torch
from numba import prange

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import Adjacency, Counters, Expansion, Request, Weights, Workspace
from thanos_gnn.kernels.numba_ops.buffers import recycled
from thanos_gnn.kernels.numba_ops.draw import Arrays, draw_rows, edge_cost, optional, policy_arrays
from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, inner, launch, parts_for, share, threaded
from thanos_gnn.kernels.numba_ops.numbering import enter, number, table_size
from thanos_gnn.kernels.room import effective, most_nodes, with_room

_AHEAD = 32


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


@inner
def _open_rows(
    graph: Arrays, until: Array, groups: Array, nodes: Array, fanout: int, static: bool, stops: Array, rowptr: Array
) -> None:
    """Find the eligible arms of each of `nodes`, and give it its slots from `rowptr[0]` on."""
    indptr, _, _, _, times = graph
    edges = rowptr[0]
    for row, node in enumerate(nodes):
        prefetch(indptr, nodes[min(row + _AHEAD, len(nodes) - 1)])
        start, stop = indptr[max(node, 0)], indptr[node + 1]  # padding reads indptr[0] twice
        if len(stops):
            late, stop = stop, start
            while stop < late:
                middle = (stop + late) // 2
                stop, late = (middle + 1, late) if times[middle] <= until[groups[row]] else (stop, middle)
            stops[row] = stop
        edges += fanout if static else min(stop - start, fanout)
        rowptr[row + 1] = edges


@allocating
def _expand_batch(
    threads: int, batch: int, table: Array, options: tuple, graph: Arrays, policy: Arrays, asked: Arrays, out: Arrays
) -> None:
    """Fill row `batch` of each of `out`. `counts` gets the bad seeds, and the nodes and edges of each hop."""
    cost, gamma, state, static, direct = options
    indptr, indices, all_degrees, all_edge_ids, _ = graph
    all_seeds, all_until, offsets, fanouts = asked
    nodes, degrees, groups, rows, rowptr = out[0][batch], out[1][batch], out[2][batch], out[3][batch], out[4][batch]
    stops, edge_index, padded_sources, arms = out[5][batch], out[6][batch], out[7][batch], out[8][batch]
    edge_ids, probs, scale, counts = out[9][batch], out[10][batch], out[11][batch], out[12][batch]
    own, hops, room = slice(offsets[batch], offsets[batch + 1]), len(fanouts), len(arms)

    counts[:] = 0
    seeds, until = all_seeds[own], all_until[own]
    for i, seed in enumerate(seeds):
        nodes[i] = seed if 0 <= seed < len(indptr) - 1 else -1
        counts[0] += nodes[i] < 0 and not (static and seed == -1)
        if len(groups):
            groups[i] = i if nodes[i] >= 0 else -1
    first, last, edges = 0, len(seeds), 0
    enter(table, direct, groups, nodes, rows[:last])
    rowptr[0], counts[1] = 0, last

    sources, targets = edge_index[:room], edge_index[room:]
    for depth, fanout in enumerate(fanouts):
        frontier = nodes[first:last], rowptr[first : last + 1], stops[first:last]
        _open_rows(graph, until, groups[first:last], frontier[0], fanout, static, frontier[2], frontier[1])
        begin, edges = edges, rowptr[last]
        counts[2 + hops + depth] = edges - begin
        if edges > room:
            return
        if depth == hops - 1:  # the number of edges is now known, so close the gap between edge_index's rows
            for edge in range(begin):
                edge_index[edges + edge] = targets[edge]
            targets = edge_index[edges:]
        if edges > begin:
            hop, drawn = (*frontier, fanout, depth, first), (arms, sources, targets, probs, scale)
            parts = parts_for((edges - begin) * cost, threads)
            draw_rows(parts, gamma, state + batch, indptr, indices, policy, hop, drawn)
        first, last = last, number(table, direct, groups, nodes, last, sources[begin:edges], targets[begin:edges])
        if static:
            padding, last = slice(last, first + edges - begin + 1), first + edges - begin
            nodes[padding] = groups[padding] = -1
        counts[2 + depth] = last - first

    if len(groups):  # a node may be in many groups, and only its first copy learns
        enter(table, direct, groups[:0], nodes, rows[:first])
    else:
        for row in range(len(seeds), first):
            rows[row] = nodes[row]
    _look_up(threads, all_degrees, nodes[: last + static], 0, degrees)
    if len(edge_ids):
        _look_up(threads, all_edge_ids, arms[:edges], -1, edge_ids)
    for edge in range(edges if static else 0):
        padded_sources[edge] = sources[edge]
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
    num_nodes, stream = graph.indptr.shape[0] - 1, counters.stream.numpy()
    fanouts = request.fanouts if static else [effective(fanout, graph) for fanout in request.fanouts]
    arrays = graph.indptr.numpy(), graph.indices.numpy(), *map(optional, (graph.degrees, graph.edge_ids, graph.times))
    asked = request.seeds.numpy(), optional(request.until), np.array([0, *accumulate(request.sizes)]), np.array(fanouts)

    def attempt(room: int) -> tuple[int, tuple[Arrays, list[list[int]]]]:
        max_nodes = most_nodes(graph, request, room)
        lengths = {
            "nodes": max_nodes,
            "degrees": max_nodes,
            "groups": max_nodes * request.disjoint,
            "rows": max_nodes,
            "rowptr": max_nodes,
            "stops": max_nodes * (request.until is not None),
            "edge_index": 2 * room,
            "sources": room * static,
            "arms": room,
            "edge_ids": room * (graph.edge_ids is not None),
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
    return [_trimmed(out, i, count[1 : 2 + hops], count[2 + hops :], graph, request) for i, count in enumerate(counts)]


def _trimmed(
    out: Arrays, i: int, per_hop: list[int], edges_per_hop: list[int], graph: Adjacency, request: Request
) -> Expansion:
    nodes, degrees, groups, rows, rowptr, _, edge_index, sources, arms, edge_ids, probs, scale, _ = out
    num_rows, num_edges, tensor = sum(per_hop[:-1]), sum(edges_per_hop), torch.from_numpy
    own_nodes, own_edges = (i, slice(num_rows + per_hop[-1] + request.static)), (i, slice(num_edges))
    own_arms = tensor(arms[own_edges])
    return Expansion(
        tensor(nodes[own_nodes]),
        tensor(degrees[own_nodes]),
        tensor(edge_index[i, : 2 * num_edges].reshape(2, num_edges)),
        own_arms,
        tensor(probs[own_edges]),
        tensor(scale[own_edges]),
        tensor(rowptr[i, : num_rows + 1]),
        tensor(rows[i, :num_rows]),
        per_hop,
        edges_per_hop,
        tensor((sources if request.static else edge_index)[own_edges]),
        own_arms if graph.edge_ids is None else tensor(edge_ids[own_edges]),
        tensor(groups[own_nodes]) if request.disjoint else None,
    )
