"""Every hop of a batch in one call. Python between the hops would take longer than a small batch's kernels."""

from collections.abc import Sequence

import numpy as np
import torch
from numba import prange
from torch import Tensor

from thanos_gnn.kernels.backend import UNSEEN, Expansion, Weights
from thanos_gnn.kernels.numba_ops.draw import draw_rows, edge_cost, policy_arrays
from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, inner, launch, parts_for, serial, share, threaded
from thanos_gnn.kernels.numba_ops.relabel import number_ids

_AHEAD = 32


@inner
def _enter_seeds(seeds: Array, table: Array, nodes: Array, rows: Array) -> None:
    for i in range(len(seeds)):
        prefetch(table, seeds[min(i + _AHEAD, len(seeds) - 1)])
        nodes[i] = seed = seeds[i]
        rows[i] = seed if table[seed] == UNSEEN else -1
        table[seed] = min(table[seed], i)


@inner
def _degrees_part(part: int, parts: int, indptr: Array, nodes: Array, degrees: Array, clean: Array) -> None:
    first, last = share(part, parts, len(nodes))
    for i in range(first, last):
        prefetch(indptr, nodes[min(i + _AHEAD, last - 1)])
        degrees[i] = indptr[nodes[i] + 1] - indptr[nodes[i]]
        if len(clean):
            clean[nodes[i]] = UNSEEN


@threaded
def _degrees(threads: int, indptr: Array, nodes: Array, degrees: Array, clean: Array) -> None:
    """Look up the degrees of `nodes`, and take them out of the table `clean` unless that is empty."""
    parts = parts_for(len(nodes) * 20, threads)
    if parts == 1:
        _degrees_part(0, 1, indptr, nodes, degrees, clean)
    else:
        for part in prange(parts):
            _degrees_part(np.int64(part), parts, indptr, nodes, degrees, clean)


@serial
def _expand(
    threads: int,
    cost: int,
    gamma: float,
    stream: Array,
    indptr: Array,
    indices: Array,
    policy: tuple[Array, ...],
    seeds: Array,
    fanouts: Array,
    table: Array,
    max_edges: int,
) -> tuple[Array, ...]:
    max_nodes = len(seeds) + min(max_edges, len(table)) + 1  # `number_ids` writes one past the last new node
    nodes, degrees = np.empty(max_nodes, np.int64), np.empty(max_nodes, np.int64)
    rows, rowptr = np.empty(max_nodes, np.int64), np.empty(max_nodes, np.int64)
    arms, edge_index = np.empty(max_edges, np.int64), np.empty(2 * max_edges, np.int64)
    probs, scale = np.empty(max_edges, np.float32), np.empty(max_edges, np.float32)
    sources, targets = edge_index[:max_edges], edge_index[max_edges:]
    counts = np.empty((2, len(fanouts) + 1), np.int64)

    _enter_seeds(seeds, table, nodes, rows)
    first, last, edges = 0, len(seeds), 0
    rowptr[0], counts[0, 0] = 0, last
    for depth, fanout in enumerate(fanouts):
        _degrees(threads, indptr, nodes[first:last], degrees[first:last], table[:0])
        begin = edges
        for row in range(first, last):
            edges += min(degrees[row], fanout)
            rowptr[row + 1] = edges
        hop = nodes[first:last], rowptr[first : last + 1], edges, fanout, depth, first
        parts = parts_for((edges - begin) * cost, threads)
        draw_rows(parts, gamma, stream, indptr, indices, *policy, *hop, arms, sources, targets, probs, scale)
        new = number_ids(sources[begin:edges], table, last, sources[begin:edges], nodes[last:])
        counts[0, depth + 1], counts[1, depth] = new, edges - begin
        first, last = last, last + new

    _degrees(threads, indptr, nodes[first:last], degrees[first:last], table)
    for i in range(first):
        table[nodes[i]] = UNSEEN
    for row in range(len(seeds), first):
        rows[row] = nodes[row]
    for edge in range(edges):  # close the gap between the two rows of edge_index
        edge_index[edges + edge] = targets[edge]
    per_edge = edge_index[: 2 * edges].reshape(2, edges), arms[:edges], probs[:edges], scale[:edges]
    return (nodes[:last], degrees[:last], *per_edge, rowptr[: first + 1], rows[:first], counts)


def expand(
    indptr: Tensor,
    indices: Tensor,
    weights: Weights | None,
    gamma: float,
    seeds: Tensor,
    fanouts: Sequence[int],
    max_edges: int,
    stream: Tensor,
    table: Tensor,
) -> Expansion:
    cost = edge_cost(weights)
    graph = indptr.numpy(), indices.numpy(), policy_arrays(weights)
    batch = seeds.numpy(), np.array(fanouts, np.int64), table.numpy(), max_edges
    *arrays, counts = launch(_expand, max_edges * cost, cost, float(gamma), stream.numpy(), *graph, *batch)
    nodes, edges = counts.tolist()
    return Expansion._make((*map(torch.from_numpy, arrays), nodes, edges[:-1]))
