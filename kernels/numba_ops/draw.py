"""The fused draw. Its time goes on cache misses, so each pass starts the loads that a later one needs."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from thanos_gnn.kernels.backend import BLOCK, Drawn, Hop, Weights
from thanos_gnn.kernels.numba_ops.eligible import holes_in, past_holes
from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, inner, launch, share, threaded
from thanos_gnn.kernels.numba_ops.rng import fold, hop_key, uniform
from thanos_gnn.kernels.numba_ops.strata import PICK, ROW, Blocks, aim, lay_out, padded_blocks, search, settle
from thanos_gnn.kernels.numba_ops.summaries import first_summary

_AHEAD = 8
"""Rows between starting a load and using it."""
_ROWS, _PICKS = 64, 512
"""The most rows in hand at once, and the picks that limit them at large fan-outs. Their scratch fits the cache."""
_FEW = 64
"""The most picks that are compared with each other one by one."""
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
def _draw_many(start: int, degree: int, key: np.uint64, arms: Array, heads: Array, links: Array) -> None:
    """`_draw_uniform` in linear time. The picks so far are chained by their remainder, in two scratch arrays."""
    heads[:] = -1
    for i in range(len(arms)):
        last = degree - len(arms) + i
        arm = start + int(uniform(key, i) * (last + 1))
        link = heads[arm % len(arms)]
        while link >= 0 and arms[link] != arm:
            link = links[link]
        arms[i] = arm = start + last if link >= 0 else arm
        links[i], heads[arm % len(arms)] = heads[arm % len(arms)], i


@inner
def _warm(indptr: Array, indices: Array, policy: Arrays, near: Array, far: Array) -> None:
    """Start the loads that the next rows will need, and those that will say the same of the `far` ones after them.

    A prefetch holds up the instructions behind it until its page is found. In loops this tight those waits overlap.
    """
    log_weights, summaries, stamps, generation = policy
    for node in far:
        prefetch(indptr, node)
        prefetch(indptr, node + 1)
        prefetch(stamps, node * (len(stamps) > 0))
    for node in near[: len(near) * (len(stamps) > 0)]:
        if node >= 0 and stamps[node] == generation[0]:
            start, last = indptr[node], indptr[node + 1] - 1
            summary, reach = 2 * first_summary(start, node), ((last - start) // BLOCK // 8 + 1) * 16
            for offset in range(0, 64, 16):
                prefetch(summaries, summary + min(offset, reach))
            for offset in range(64, min(reach, 256) + 1, 16):
                prefetch(summaries, summary + offset)
            prefetch(log_weights, start)
            prefetch(indices, start)


@inner
def _draw_fresh(
    first: int, last: int, indptr: Array, policy: Arrays, hop: tuple, key: np.uint64, out: Arrays, learned: Array
) -> tuple[int, int]:
    """Fill in rows `first` to `last`, but for the arms and probabilities of learned ones, which go to `learned`.

    Returns their number, and the room that they need in `Blocks`.
    """
    _, _, stamps, generation = policy
    rows, rowptr, starts, stops, excluded, fanout, _, first_target = hop
    arms, sources, targets, probs, scale = out
    found = room = 0
    for row in range(first, last):
        node, at, end = rows[row], rowptr[row], rowptr[row + 1]
        if at == end:
            continue
        start, stop = (starts[row], stops[row]) if len(stops) else (indptr[node], indptr[node + 1])
        stop = stop if node >= 0 else start
        low, high = holes_in(excluded, start, stop)
        degree = stop - start - (high - low)
        k = min(degree, end - at, degree if fanout < 0 else fanout)
        if k == degree:
            for i in range(k):
                arms[at + i] = start + i
        elif len(stamps) and stamps[node] == generation[0]:
            own = learned[found]
            own.key, own.slot, own.k, own.start, own.degree = fold(key, row), at, k, start, stop - start
            own.summary, own.cut, own.first = first_summary(start, node), stop < indptr[node + 1], room
            own.hole, own.holes = low, high - low
            found, room, high = found + 1, room + padded_blocks(stop - start), low
        elif k <= _FEW:
            _draw_uniform(start, degree, fold(key, row), arms[at : at + k])
        else:
            _draw_many(start, degree, fold(key, row), arms[at : at + k], sources[at : at + k], targets[at : at + k])
        for slot in range(at, at + k * (high > low)):
            arms[slot] = past_holes(excluded, low, high, arms[slot])
        prob, ratio = k / degree, degree / k
        for slot in range(at, at + k):
            targets[slot], probs[slot], scale[slot] = first_target + row, prob, ratio
        for slot in range(at + k, end):
            arms[slot], targets[slot], probs[slot], scale[slot] = -1, -1, 1, 0
    return found, room


@inner
def _draw_learned(
    rows: Array,
    picks: Array,
    blocks: Blocks,
    indices: Array,
    policy: Arrays,
    excluded: Array,
    gamma: float,
    out: Arrays,
) -> None:
    log_weights, summaries, _, _ = policy
    arms, _, _, probs, _ = out
    lay_out(log_weights, summaries, excluded, blocks, rows, gamma, arms, probs)
    search(log_weights, indices, blocks, rows, picks[: aim(log_weights, blocks, rows, picks)], arms, probs)
    for row in rows:
        settle(log_weights, blocks, row, arms, probs)


@inner
def _fetch_sources(indices: Array, arms: Array, sources: Array) -> None:
    for arm in arms:
        prefetch(indices, arm)
    for slot in range(len(arms)):
        sources[slot] = indices[arms[slot]] if arms[slot] >= 0 else -1


@allocating
def _new_blocks(size: int) -> Blocks:
    floats, doubles = np.empty((4, size), np.float32), np.empty((2, size))
    return Blocks(floats[0], floats[1], floats[2], floats[3], np.empty(size, np.int32), doubles[0], doubles[1])


@allocating
def _draw_part(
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
    """`policy` and `out` are `Weights` and `Drawn`. `hop` has the fields of `Hop`, as `draw` lists them."""
    rows, rowptr, _, _, excluded, k, depth, _ = hop
    begin, end = share(part, parts, len(rows))
    key, may_learn = hop_key(state, depth), len(policy[2]) > 0 and k > 0
    step = max(min(_ROWS, _PICKS // k), 1) if may_learn else _ROWS
    learned, picks, blocks = np.empty(step * may_learn, ROW), np.empty(0, PICK), _new_blocks(0)
    _warm(indptr, indices, policy, rows[:0], rows[begin : begin + 2 * step])
    _warm(indptr, indices, policy, rows[begin : begin + step], rows[:0])
    for first in range(begin, end, step):
        last = min(first + step, end)
        _warm(indptr, indices, policy, rows[last : last + step], rows[last + step : last + 2 * step])
        found, room = _draw_fresh(first, last, indptr, policy, hop, key, out, learned)
        if room > len(blocks.tops):
            picks, blocks = np.empty(step * k, PICK), _new_blocks(2 * room + BLOCK)
        if found:
            _draw_learned(learned[:found], picks, blocks, indices, policy, excluded, gamma, out)
        slots = slice(rowptr[first], rowptr[last])
        _fetch_sources(indices, out[0][slots], out[1][slots])


@threaded
def draw_rows(
    parts: int, gamma: float, state: int, indptr: Array, indices: Array, policy: Arrays, hop: tuple, out: Arrays
) -> None:
    if parts == 1:
        _draw_part(0, 1, gamma, state, indptr, indices, policy, hop, out)
    else:
        for part in prange(parts):
            _draw_part(np.int64(part), parts, gamma, state, indptr, indices, policy, hop, out)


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
    arrays = map(optional, (hop.rows, hop.rowptr, *(hop.ranges or (None, None)), hop.excluded))
    rows = *arrays, hop.fanout, hop.depth, hop.first_target
    launch(draw_rows, hop.num_edges * edge_cost(weights), float(gamma), int(stream), *graph, rows, out)
    return Drawn(*map(torch.from_numpy, out))
