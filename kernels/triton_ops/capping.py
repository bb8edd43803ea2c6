"""Exp3.M capping from block summaries: the first half of `draw`.

The policy is only read, because a row may be in several programs at once. So a block that has lost an arm, to
the cap, a hole or the end of the range, is summed again from its log-weights wherever it is read. Other
rows pay one comparison for that.

A row's blocks are dealt into SPAN *segments* of equal length, and a thread walks one, RUN blocks at a time.
Rows are the last axis of every tile, and arms are counted from the row's start. `row` is (log-weights,
summaries, the block that its range ends within or -1) and, where arms are excluded, its holes. `degree` counts the
arms in its range, holes included, and `last` is the (log-weight, arm) capped last. `gaps` is `hole_bits` for the arms
in hand, or None.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels import backend
from thanos_gnn.kernels.triton_ops.eligible import hole_bits
from thanos_gnn.kernels.triton_ops.rows import INF, anywhere, fast_exp, load_flat
from thanos_gnn.kernels.triton_ops.summaries import BLOCK

CERTAIN = tl.constexpr(backend.CERTAIN)
RUN = tl.constexpr(4)
"""At most 64 arms' worth of blocks, which is what `hole_bits` covers."""

NO_BLOCK = tl.constexpr(2**27 - 1)
"""Past the blocks of any row."""

TINY = tl.constexpr(2.0**-100)
"""The least length of an uncapped arm, so that only absent and capped arms have none."""


@triton.jit
def read_arms(
    row: tl.tuple,
    degree: tl.tensor,
    last: tl.tuple,
    gaps: tl.tensor,
    first: tl.tensor,
    lane: tl.tensor,
    live: tl.tensor,
) -> tl.tensor:
    """The log-weights of the arms `first + lane` that are eligible and not capped, and -inf for the others.

    Arms are capped heaviest first and ties in row order, so the last one marks off all the others. `lane` is a
    constant to each thread, and is added last so that it takes no register.
    """
    there = lane < tl.where(live, degree - first, 0)
    if gaps is not None:
        there &= ((gaps >> (first & 63)).to(tl.int32) >> lane) & 1 == 0
    log_w = load_flat(row[0] + first + lane, there, -INF)
    return tl.where((log_w < last[0]) | ((log_w == last[0]) & (lane > last[1] - first)), log_w, -INF)


@triton.jit
def _summarize_again(
    row: tl.tuple, degree: tl.tensor, last: tl.tuple, gaps: tl.tensor, first: tl.tensor, size: tl.tensor
) -> tl.tuple:
    """What `read_blocks` gives, from the `size` log-weights that begin at arm `first`.

    It takes RUN at a time, so that this rare path does not set the kernel's registers. The sum is in float64, so
    that its order, which differs from tile to tile, does not show in float32.
    """
    top = tl.full(first.shape, -3e38, tl.float32)
    total, count = tl.full(first.shape, 0, tl.float64), tl.full(first.shape, 0, tl.int32)
    while anywhere(size > 0):
        log_w = read_arms(row, degree, last, gaps, first, tl.arange(0, RUN)[:, None, None], size > 0)
        best = tl.maximum(top, tl.max(log_w, 0))
        total = total * fast_exp(top - best) + tl.sum(fast_exp(log_w - best).to(tl.float64), 0)
        count += tl.sum((log_w > -INF).to(tl.int32), 0)
        top, first, size = best, first + RUN, size - RUN
    return top, total.to(tl.float32), count


@triton.jit
def read_blocks(
    row: tl.tuple, degree: tl.tensor, last: tl.tuple, first: tl.tensor, live: tl.tensor, COUNT: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The largest log-weight, relative sum and number of the uncapped arms of COUNT blocks from each `first`."""
    summaries, cut = row[1], row[2]
    block = tl.arange(0, COUNT)[:, None, None]
    size = tl.minimum(tl.maximum(tl.where(live, degree - first * BLOCK, 0) - block * BLOCK, 0), BLOCK)
    top = load_flat(summaries + 2 * first + 2 * block, size > 0, -INF)
    total = load_flat(summaries + 2 * first + (2 * block + 1), size > 0, 0.0)
    stale = (size > 0) & ((top >= last[0]) | (block == cut - first))
    gaps = hole_bits(row[3], first * BLOCK, COUNT * BLOCK, live) if len(row) > 3 else None
    if gaps is not None:
        stale |= (gaps >> ((first + block) * BLOCK & 63)) & (2**BLOCK - 1) != 0
    while anywhere(stale):
        opened = tl.min(tl.where(stale, block, COUNT), 0)
        arms = tl.sum(tl.where(block == opened, size, 0), 0)
        best, weight, count = _summarize_again(row, degree, last, gaps, (first + opened) * BLOCK, arms)
        top = tl.where(block == opened, best, top)
        total = tl.where(block == opened, weight, total)
        size = tl.where(block == opened, count, size)
        stale &= block != opened
    return top, total, size


@triton.jit
def block_weight(tops: tl.tensor, totals: tl.tensor, top: tl.tensor) -> tl.tensor:
    """Relative to `top`. The survey and the search round it alike, and then add in float64, so their sums agree."""
    return (totals * fast_exp(tops - top)).to(tl.float64)


@triton.jit
def segment_blocks(degree: tl.tensor, SPAN: tl.constexpr) -> tl.tensor:
    return ((degree - 1) // (BLOCK * RUN * SPAN) + 1) * RUN * (degree > 0).to(tl.int32)


@triton.jit
def _survey(row: tl.tuple, degree: tl.tensor, last: tl.tuple, SPAN: tl.constexpr) -> tl.tuple:
    """The largest uncapped log-weight and the first block that has it; each segment's weight and number of arms."""
    length = segment_blocks(degree, SPAN)
    first = tl.arange(0, SPAN)[:, None] * length
    longest = tl.max(length)
    best = tl.full(first.shape, -3e38, tl.float32)
    at = 0
    while at < longest:
        best = tl.maximum(best, tl.max(read_blocks(row, degree, last, first + at, at < length, RUN)[0], 0))
        at += RUN
    top = tl.max(best, 0)

    home = tl.full(first.shape, NO_BLOCK, tl.int32)
    weights = tl.full(first.shape, 0, tl.float64)
    counts = tl.full(first.shape, 0, tl.int32)
    at = 0
    while at < longest:
        tops, totals, sizes = read_blocks(row, degree, last, first + at, at < length, RUN)
        block = first + at + tl.arange(0, RUN)[:, None, None]
        home = tl.minimum(home, tl.min(tl.where(tops == top, block, NO_BLOCK), 0))
        weights += tl.sum(block_weight(tops, totals, top), 0)
        counts += tl.sum(sizes, 0)
        at += RUN
    return top, tl.min(home, 0), weights, counts


@triton.jit
def cap(
    row: tl.tuple, degree: tl.tensor, picks: tl.tuple, k: tl.tensor, gamma: tl.tensor, SPAN: tl.constexpr
) -> tl.tuple:
    """Cap the rows whose `degree` is not 0, one arm a round into `picks`, and return the law of the other arms.

    `picks` is the arms' output, that of their probabilities, and each row's first slot in them. The other arms
    have probability unit * exp(log-weight - top) + floor, and the last result is where each segment ends.
    """
    eligible = degree - row[3][1] if len(row) > 3 else degree
    floor = k * gamma / eligible
    capped = tl.full(degree.shape, 0, tl.int32)
    last_log_w = tl.full(degree.shape, 3e38, tl.float32)
    last_arm = tl.full(degree.shape, 0, tl.int32)
    top = tl.full(degree.shape, 0, tl.float32)
    unit = tl.full(degree.shape, 0, tl.float64)
    weights = tl.full([SPAN, degree.shape[0]], 0, tl.float64)
    counts = tl.full([SPAN, degree.shape[0]], 0, tl.int32)
    capping = degree > 0
    going = anywhere(capping)
    while going:
        last = last_log_w, last_arm
        best, home, new_weights, new_counts = _survey(row, tl.where(capping, degree, 0), last, SPAN)
        top = tl.where(capping, best, top)
        weights, counts = tl.where(capping, new_weights, weights), tl.where(capping, new_counts, counts)
        unit = tl.maximum(k - capped - floor * (eligible - capped), 0.0) / tl.sum(weights, 0)
        capping &= (unit + floor >= CERTAIN) & (capped < k - 1)
        going = anywhere(capping)
        if going:
            lane = tl.arange(0, BLOCK)[:, None]
            gaps = hole_bits(row[3], home * BLOCK, BLOCK, capping) if len(row) > 3 else None
            log_w = read_arms(row, degree, last, gaps, home * BLOCK, lane, capping)
            heaviest = tl.min(tl.where(log_w == top, home * BLOCK + lane, degree - 1), 0)
            tl.store(picks[0] + (picks[2] + capped), heaviest, capping)
            tl.store(picks[1] + (picks[2] + capped), 1.0, capping)
            last_log_w = tl.where(capping, top, last_log_w)
            last_arm = tl.where(capping, heaviest, last_arm)
            capped += capping.to(tl.int32)
    if anywhere(capped > 0):
        floor = tl.minimum(floor, (k - capped).to(tl.float64) / (eligible - capped))
    floor = tl.maximum(floor, TINY)
    return capped, (last_log_w, last_arm), top, unit, floor, tl.cumsum(unit * weights + floor * counts, 0)
