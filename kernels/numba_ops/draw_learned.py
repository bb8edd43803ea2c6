"""The draw from a policy. Its time goes on cache misses, so each pass starts the loads that a later one needs."""

from typing import NamedTuple

import numpy as np

from thanos_gnn.kernels.numba_ops.draw_uniform import pick_uniformly
from thanos_gnn.kernels.numba_ops.hop import Rows, Slots, fetch_sources, keys_of, open_slots
from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, inner, share
from thanos_gnn.kernels.numba_ops.rng import fold, hop_key
from thanos_gnn.kernels.numba_ops.strata import PICK, ROW, Blocks, aim, lay_out, padded_blocks, search, settle
from thanos_gnn.kernels.numba_ops.summaries import first_summary
from thanos_gnn.kernels.types import BLOCK

_ROWS, _PICKS = 64, 512
"""The most rows in hand at once, and the picks that limit them at large fan-outs. Their scratch fits the cache."""


class Policy(NamedTuple):
    indptr: Array
    indices: Array
    log_weights: Array
    summaries: Array
    stamps: Array
    generation: int
    gamma: float


@inner
def _prefetch_rows(policy: Policy, rows: Array, first: int, step: int) -> None:
    """Start the loads that `step` rows will need, and those that will say the same of the rows after them."""
    for row in range(first + step, min(first + 2 * step, len(rows))):
        prefetch(policy.indptr, rows[row])
        prefetch(policy.indptr, rows[row] + 1)
        prefetch(policy.stamps, rows[row])
    for row in range(max(first, 0), min(first + step, len(rows))):
        node = rows[row]
        if node >= 0 and policy.stamps[node] == policy.generation:
            start, last = policy.indptr[node], policy.indptr[node + 1] - 1
            summary, reach = 2 * first_summary(start, node), ((last - start) // BLOCK // 8 + 1) * 16
            for offset in range(0, 64, 16):
                prefetch(policy.summaries, summary + min(offset, reach))
            for offset in range(64, min(reach, 256) + 1, 16):
                prefetch(policy.summaries, summary + offset)
            prefetch(policy.log_weights, start)
            prefetch(policy.indices, start)


@inner
def _draw_fresh(
    policy: Policy, hop: Rows, first: int, last: int, key: np.uint64, out: Slots, learned: Array
) -> tuple[int, int]:
    """Fill in rows `first` to `last`, but for the arms and probabilities of learned ones, which go to `learned`.

    Returns their number, and how many of `Blocks` they need.
    """
    found = num_blocks = 0
    for row in range(first, last):
        node, at, span = hop.rows[row], hop.rowptr[row], open_slots(policy.indptr, hop, row, out)
        row_key = fold(*keys_of(hop, key, row))
        if span.k == span.degree or policy.stamps[node] != policy.generation:
            pick_uniformly(span, row_key, hop.excluded, out, at)
            continue
        new, origin = learned[found], policy.indptr[node]
        passed, new.early = divmod(span.start - origin, BLOCK)
        new.key, new.slot, new.k, new.start = row_key, at, span.k, span.start - new.early
        new.degree, new.cut = span.stop - new.start, span.stop < policy.indptr[node + 1]
        new.summary = first_summary(origin, node) + passed
        new.first, new.first_excluded, new.num_excluded = num_blocks, span.low, span.high - span.low
        found, num_blocks = found + 1, num_blocks + padded_blocks(new.degree)
    return found, num_blocks


@allocating
def draw_learned(part: int, parts: int, policy: Policy, state: int, hop: Rows, out: Slots) -> None:
    begin, end = share(part, parts, len(hop.rows))
    key, k, log_weights = hop_key(state, hop.depth), max(hop.fanout, 1), policy.log_weights
    step = max(min(_ROWS, _PICKS // k), 1)
    learned, picks = np.empty(step, ROW), np.empty(0, PICK)
    floats, bits, doubles = np.empty((4, 0), np.float32), np.empty(0, np.int32), np.empty((2, 0), np.float64)
    for first in range(begin - 2 * step, end, step):
        last = min(first + step, end)
        _prefetch_rows(policy, hop.rows, first + step, step)
        if first < begin:
            continue
        found, num_blocks = _draw_fresh(policy, hop, first, last, key, out, learned)
        if num_blocks > len(bits):
            size = 2 * num_blocks + BLOCK
            picks, bits = np.empty(step * k, PICK), np.empty(size, np.int32)
            floats, doubles = np.empty((4, size), np.float32), np.empty((2, size), np.float64)
        if found:
            rows = learned[:found]
            blocks = Blocks(floats[0], floats[1], floats[2], floats[3], bits, doubles[0], doubles[1])
            lay_out(log_weights, policy.summaries, hop.excluded, blocks, rows, policy.gamma, out.arms, out.probs)
            count = aim(log_weights, blocks, rows, picks)
            search(log_weights, policy.indices, blocks, rows, picks[:count], out.arms, out.probs)
            for row in range(found):
                settle(log_weights, blocks, learned[row], out.arms, out.probs)
        fetch_sources(policy.indices, out, hop.rowptr[first], hop.rowptr[last])
