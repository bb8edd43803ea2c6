"""Exp3.M capping from block summaries: the first half of `draw`.

Capped arms leave their blocks, but the policy is only read, because a row may be in several programs at
once. So the i-th arm that a row caps goes to its i-th output slot, and the summary of what remains of that
arm's block goes to the same slot of `remains`. The latest such entry stands in for the block's own summary.

Rows are the last axis of every tile, and arms are counted from the row's start.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels import backend
from thanos_gnn.kernels.triton_ops.rows import INF, anywhere, load_flat
from thanos_gnn.kernels.triton_ops.summaries import BLOCK, store_summary

CERTAIN = tl.constexpr(backend.CERTAIN)


@triton.jit
def is_uncapped(log_w: tl.tensor, arm: tl.tensor, last_log_w: tl.tensor, last_arm: tl.tensor) -> tl.tensor:
    """Arms are capped heaviest first and ties in row order, so the last one marks off all the others."""
    return (log_w < last_log_w) | ((log_w == last_log_w) & (arm > last_arm))


@triton.jit
def read_blocks(
    row: tl.tuple, degree: tl.tensor, capped: tl.tensor, block: tl.tensor, SLOTS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The largest log-weight, relative sum and number of the uncapped arms of [SPAN, 1] blocks."""
    start, _, summaries, picks, remains = row
    size = tl.minimum(tl.maximum(degree - block * BLOCK, 0), BLOCK)
    top = load_flat(summaries + 2 * block, size > 0, -INF)
    total = load_flat(summaries + 2 * block + 1, size > 0, 0.0)
    longest = tl.max(capped)
    at = 0
    while at < longest:
        slot = at + tl.arange(0, SLOTS)[:, None]
        home = (load_flat(picks + slot, slot < capped, 0) - start).to(tl.int32) // BLOCK
        inside = tl.where(slot < capped, home, -1)[:, None, :] == block
        latest = tl.max(tl.where(inside, slot[:, None, :], -1), 0)
        top = tl.where(latest >= 0, load_flat(remains + 2 * latest, latest >= 0, 0.0), top)
        total = tl.where(latest >= 0, load_flat(remains + 2 * latest + 1, latest >= 0, 0.0), total)
        size -= tl.sum(inside.to(tl.int32), 0)
        at += SLOTS
    return top, total, size


@triton.jit
def _survey(
    row: tl.tuple, degree: tl.tensor, capped: tl.tensor, SPAN: tl.constexpr, SLOTS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The largest uncapped log-weight, the first block that has it, and the uncapped sum relative to it."""
    top = tl.full(degree.shape, -3e38, tl.float32)
    home = tl.full(degree.shape, 0, tl.int32)
    total = tl.full(degree.shape, 0, tl.float64)
    longest = tl.max(degree)
    at = 0
    while at * BLOCK < longest:
        block = at + tl.arange(0, SPAN)[:, None]
        tops, totals, _ = read_blocks(row, degree, capped, block, SLOTS)
        best = tl.maximum(tl.max(tops, 0), top)
        first = tl.min(tl.where(tops == best, block, at + SPAN), 0)
        home = tl.where(best > top, first, home)
        # In float64, so that this total and the search's running sum agree far more closely than CERTAIN.
        if at > 0:
            total *= tl.exp(top.to(tl.float64) - best)
        total += tl.sum(totals * tl.exp(tops.to(tl.float64) - best), 0)
        top = best
        at += SPAN
    return top, home, total


@triton.jit
def cap(
    row: tl.tuple, degree: tl.tensor, k: tl.tensor, gamma: tl.tensor, SPAN: tl.constexpr, SLOTS: tl.constexpr
) -> tl.tuple:
    """Cap the rows whose `degree` is not 0, one arm a round, and return the law of the other arms.

    Those have probability unit * exp(log-weight - top) + floor.
    """
    start, log_weights, _, picks, remains = row
    floor = k * gamma / degree
    capped = tl.full(degree.shape, 0, tl.int32)
    last_log_w = tl.full(degree.shape, 3e38, tl.float32)
    last_arm = tl.full(degree.shape, 0, tl.int32)
    top = tl.full(degree.shape, 0, tl.float32)
    unit = tl.full(degree.shape, 0, tl.float64)
    capping = degree > 0
    going = anywhere(capping)
    while going:
        best, home, total = _survey(row, tl.where(capping, degree, 0), capped, SPAN, SLOTS)
        top = tl.where(capping, best, top)
        unit = tl.where(capping, tl.maximum(k - capped - floor * (degree - capped), 0.0) / total, unit)
        capping &= (unit + floor >= CERTAIN) & (capped < k - 1)
        going = anywhere(capping)
        if going:
            arm = home * BLOCK + tl.arange(0, BLOCK)[:, None]
            log_w = load_flat(log_weights + arm, capping & (arm < degree), -INF)
            log_w = tl.where(is_uncapped(log_w, arm, last_log_w, last_arm), log_w, -INF)
            heaviest = tl.min(tl.where(log_w == top, arm, degree - 1), 0)
            tl.store(picks + capped, start + heaviest, capping)
            store_summary(remains + 2 * capped, tl.where(arm == heaviest, -INF, log_w), capping)
            tl.debug_barrier()  # other threads read both back
            last_log_w = tl.where(capping, top, last_log_w)
            last_arm = tl.where(capping, heaviest, last_arm)
            capped += capping.to(tl.int32)
    if anywhere(capped > 0):
        floor = tl.minimum(floor, (k - capped).to(tl.float64) / (degree - capped))
    return capped, last_log_w, last_arm, top, unit, floor
