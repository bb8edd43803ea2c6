"""The fused draw. Its time goes on cache misses, so each pass starts the loads that a later one needs."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from thanos_gnn.kernels.backend import BLOCK, Drawn, Hop, Weights
from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, inner, launch, share, threaded
from thanos_gnn.kernels.numba_ops.rng import fold, hop_key, uniform
from thanos_gnn.kernels.numba_ops.strata import Blocks, Plan, finish_row, plan_row
from thanos_gnn.kernels.numba_ops.summaries import NO_WEIGHT, first_summary

_AHEAD = 8
"""Rows between starting a load and using it."""
_GROUP = 4
"""Learned rows in hand at once: one being planned, and three waiting to be finished."""
_NO_POLICY = np.empty(0, np.float32), np.empty((0, 2), np.float32), np.empty(0, np.int64), np.empty(0, np.int64)

NO_IDS = np.empty(0, np.int64)
"""Stands for an absent array, so that one compiled kernel serves with and without it."""

Arrays = tuple[Array, ...]


@inner
def _draw_uniform(start: int, degree: int, key: np.uint64, arms: Array) -> None:
    """`reference.draw_uniform`."""
    for i in range(len(arms)):
        last = degree - len(arms) + i
        arm = start + int(uniform(key, i) * (last + 1))
        taken = False
        for j in range(i):
            taken |= arms[j] == arm
        arms[i] = start + last if taken else arm


@inner
def _draw_fresh(
    first: int,
    last: int,
    indptr: Array,
    policy: Arrays,
    hop: tuple,
    key: np.uint64,
    out: Arrays,
    learned: Array,
) -> tuple[int, int]:
    """Fill in every row but the arms and probabilities of learned ones, which are listed in `learned`.

    Returns their number and their largest degree.
    """
    _, _, stamps, generation = policy
    rows, rowptr, stops, fanout, _, first_target = hop
    arms, _, targets, probs, scale = out
    found = longest = 0
    for row in range(first, last):
        coming = rows[min(row + _AHEAD, last - 1)]
        prefetch(indptr, coming)
        if len(stamps):
            prefetch(stamps, coming)
        node, at = rows[row], rowptr[row]
        start = indptr[node]
        degree = (stops[row] if len(stops) else indptr[node + 1]) - start if node >= 0 else 0
        k = degree if fanout < 0 else min(fanout, degree)
        prob, ratio = k / degree, degree / k
        for slot in range(at, at + k):
            targets[slot], probs[slot], scale[slot] = first_target + row, prob, ratio
        for slot in range(at + k, rowptr[row + 1]):
            arms[slot], targets[slot], probs[slot], scale[slot] = -1, -1, 1, 0
        if k == degree:
            for i in range(k):
                arms[at + i] = start + i
        elif len(stamps) and stamps[node] == generation[0]:
            learned[found, 0], learned[found, 1], learned[found, 2] = row, start, degree
            learned[found, 3], learned[found, 4] = first_summary(start, node), start + degree < indptr[node + 1]
            found, longest = found + 1, max(longest, degree)
        else:
            _draw_uniform(start, degree, fold(key, row), arms[at : at + k])
    return found, longest


@inner
def _draw_learned(
    learned: Array,
    indices: Array,
    policy: Arrays,
    gamma: float,
    hop: tuple,
    key: np.uint64,
    out: Arrays,
    blocks: Blocks,
) -> None:
    log_weights, summaries, _, _ = policy
    _, rowptr, _, k, _, _ = hop
    arms, _, _, probs, _ = out
    room = len(blocks.ends) // _GROUP
    a = b = c = Plan(0, 0, 0.0, 0, NO_WEIGHT, 0.0, 0.0)
    for i in range(len(learned) + _GROUP - 1):
        plan = a
        if i < len(learned):
            coming = min(i + _AHEAD, len(learned) - 1)
            for offset in range(0, min(learned[coming, 2] // BLOCK + 16, 128), 8):
                prefetch(summaries, 2 * (learned[coming, 3] + offset))
            row, start, degree, summary = learned[i, 0], learned[i, 1], learned[i, 2], learned[i, 3]
            slots = slice(rowptr[row], rowptr[row] + k)
            first, row_key = i % _GROUP * room, fold(key, row)
            plan = plan_row(
                log_weights,
                summaries,
                blocks,
                first,
                start,
                degree,
                summary,
                learned[i, 4] != 0,
                gamma,
                row_key,
                arms[slots],
                probs[slots],
            )
        if i >= _GROUP - 1:
            row = learned[i - _GROUP + 1, 0]
            slots = slice(rowptr[row], rowptr[row] + k)
            finish_row(log_weights, blocks, a, fold(key, row), arms[slots], probs[slots])
            for slot in range(slots.start, slots.stop):
                prefetch(indices, arms[slot])
        a, b, c = b, c, plan


@inner
def _fetch_sources(indices: Array, arms: Array, sources: Array) -> None:
    for slot in range(len(arms)):
        prefetch(indices, arms[min(slot + 4 * _AHEAD, len(arms) - 1)])
        sources[slot] = indices[arms[slot]] if arms[slot] >= 0 else -1


@allocating
def draw_part(
    part: int,
    parts: int,
    gamma: float,
    state: int,
    indptr: Array,
    indices: Array,
    policy: Arrays,
    hop: tuple,
    out: Arrays,
) -> None:
    """`policy` and `out` are `Weights` and `Drawn`. `hop` is rows, rowptr, stops, fanout, depth and first target."""
    rows, rowptr, _, _, depth, _ = hop
    first, last = share(part, parts, len(rows))
    key = hop_key(state, depth)
    learned = np.empty((last - first, 5), np.int64)
    found, longest = _draw_fresh(first, last, indptr, policy, hop, key, out, learned)
    if found:
        size = _GROUP * BLOCK * (longest // BLOCK**2 + 1)
        floats, doubles = np.empty((4, size), np.float32), np.empty((2, size))
        blocks = Blocks(floats[0], floats[1], floats[2], floats[3], np.empty(size, np.int32), doubles[0], doubles[1])
        _draw_learned(learned[:found], indices, policy, gamma, hop, key, out, blocks)
    slots = slice(rowptr[first], rowptr[last])
    _fetch_sources(indices, out[0][slots], out[1][slots])


@threaded
def draw_rows(
    parts: int, gamma: float, state: int, indptr: Array, indices: Array, policy: Arrays, hop: tuple, out: Arrays
) -> None:
    if parts == 1:
        draw_part(0, 1, gamma, state, indptr, indices, policy, hop, out)
    else:
        for part in prange(parts):
            draw_part(np.int64(part), parts, gamma, state, indptr, indices, policy, hop, out)


def optional(ids: Tensor | None) -> Array:
    return NO_IDS if ids is None else ids.numpy()


def policy_arrays(weights: Weights | None) -> Arrays:
    return _NO_POLICY if weights is None else tuple(map(Tensor.numpy, weights))


def edge_cost(weights: Weights | None) -> int:
    """Roughly, in nanoseconds."""
    return 30 if weights is None else 100


def draw(indptr: Tensor, indices: Tensor, weights: Weights | None, gamma: float, hop: Hop, stream: Tensor) -> Drawn:
    out = tuple(np.empty(hop.num_edges, kind) for kind in (np.int64, np.int64, np.int64, np.float32, np.float32))
    graph = indptr.numpy(), indices.numpy(), policy_arrays(weights)
    rows = hop.rows.numpy(), hop.rowptr.numpy(), optional(hop.stops), hop.fanout, hop.depth, hop.first_target
    launch(draw_rows, hop.num_edges * edge_cost(weights), float(gamma), int(stream), *graph, rows, out)
    return Drawn(*map(torch.from_numpy, out))
