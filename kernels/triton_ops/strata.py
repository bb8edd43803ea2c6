"""One draw a stratum (`reference.draw_strata`), for many strata at once: the second half of `draw`.

The uncapped arms lie end to end. Values of a row are [ROWS], and those of a stratum [SLOTS, ROWS]. With rows
last, a GPU thread holds one stratum of one row, and its search needs no other thread.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.capping import RUN, block_weight, read_arms, read_blocks, segment_blocks
from thanos_gnn.kernels.triton_ops.eligible import hole_bits
from thanos_gnn.kernels.triton_ops.rng import uniform
from thanos_gnn.kernels.triton_ops.rows import INF, anywhere, fast_exp, only_if
from thanos_gnn.kernels.triton_ops.summaries import BLOCK

MARGIN = tl.constexpr(2.0**-32)
"""A point keeps this far inside its range, so that float64 rounding cannot move it to an arm outside."""

STRIDE = tl.constexpr(2)
"""Blocks that a search takes at a time. The survey has left them in the cache, and registers are short here."""


@triton.jit
def _segment_at(ends: tl.tensor, point: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The first segment that ends after each point, and its start, by bisection."""
    segment, start = tl.full(point.shape, 0, tl.int32), tl.full(point.shape, 0, tl.float64)
    step = ends.shape[0] // 2
    while step > 0:
        end = tl.gather(ends, segment + step - 1, 0)
        segment, start = tl.where(end <= point, segment + step, segment), tl.where(end <= point, end, start)
        step //= 2
    return segment, start


@triton.jit
def _nothing(point: tl.tensor) -> tl.tuple:
    return tl.full(point.shape, 0, tl.int32), tl.full(point.shape, 0, tl.float64), tl.full(point.shape, 0, tl.float64)


@triton.jit
def _walk(found: tl.tuple, passed: tl.tensor, first: tl.tensor, lengths: tl.tensor, point: tl.tensor) -> tl.tuple:
    """Lay axis 0 of `lengths` end to end from `passed`, numbered from `first`; return `found` and the new end.

    `found` is the number, start and length of the last piece so far that is not empty and starts by `point`.
    """
    starts = passed + (tl.cumsum(lengths, 0) - lengths)
    piece = tl.arange(0, lengths.shape[0])[:, None, None]
    index = tl.max(tl.where((lengths > 0) & (starts <= point), piece, -1), 0)
    number = tl.where(index >= 0, first + index, found[0])
    start = tl.where(index >= 0, tl.sum(tl.where(piece == index, starts, 0.0), 0), found[1])
    length = tl.where(index >= 0, tl.sum(tl.where(piece == index, lengths, 0.0), 0), found[2])
    return (number, start, length), passed + tl.sum(lengths, 0)


@triton.jit
def _locate(
    row: tl.tuple, degree: tl.tensor, law: tl.tuple, point: tl.tensor, live: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The arm at each `live` point, with its start and length: first the segment, then the block, then the arm."""
    _, last, top, unit, floor, ends = law
    segment, passed = _segment_at(ends, point)
    blocks = segment_blocks(degree, ends.shape[0])
    found = _nothing(point)
    searching = live
    at = 0
    while anywhere(searching):
        tops, totals, sizes = read_blocks(row, degree, last, segment * blocks + at, searching, STRIDE)
        lengths = unit * block_weight(tops, totals, top) + floor * sizes
        found, passed = _walk(found, passed, segment * blocks + at, lengths, point)
        at += STRIDE
        searching &= (at < blocks) & (passed <= point)
    block, block_start, block_length = found

    # The summary was rounded to float32, so the arms are stretched to fill exactly their block's interval.
    first = block * BLOCK
    gaps = hole_bits(row[3], first, BLOCK, live) if len(row) > 3 else None
    whole = read_arms(row, degree, last, gaps, first, tl.arange(0, BLOCK)[:, None, None], live)
    total = unit * tl.sum(fast_exp(whole - top).to(tl.float64), 0) + floor * tl.sum((whole > -INF).to(tl.int32), 0)
    stretch = block_length / total
    inner = tl.maximum((point - block_start) / stretch, total * 2.0**-50)
    found, passed = _nothing(point), tl.full(point.shape, 0, tl.float64)
    at = 0
    while anywhere(only_if(at < BLOCK, live) & (passed <= inner)):  # a few at a time, from the cache
        log_w = read_arms(row, degree, last, gaps, first + at, tl.arange(0, RUN)[:, None, None], live)
        arms = tl.where(log_w > -INF, unit * fast_exp(log_w - top).to(tl.float64) + floor, 0.0)
        found, passed = _walk(found, passed, first + at, arms, inner)
        at += RUN
    return found[0], block_start + found[1] * stretch, found[2] * stretch


@triton.jit
def _between(low: tl.tensor, high: tl.tensor, number: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(low + number * (high - low), low + MARGIN), high - MARGIN)


@triton.jit
def propose(
    row: tl.tuple, degree: tl.tensor, law: tl.tuple, key: tl.tensor, stratum: tl.tensor, live: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Each stratum's first choice, its second for when the stratum before took that, and their probabilities.

    Neither depends on another stratum's pick, so all are searched together.
    """
    _, _, _, unit, floor, _ = law
    j, coin = stratum.to(tl.float64), uniform(key, 2 * stratum + 1)
    arm, start, length = _locate(row, degree, law, _between(j, j + 1, uniform(key, 2 * stratum)), live)
    first, first_prob = arm, length.to(tl.float32)
    second, second_prob = first, first_prob

    # An arm that straddles j needs a second choice from the rest of the stratum. Any other may yield to the
    # straddler, whose chance is greatest if it is the row's longest arm and j halves it.
    straddles = start < j
    half = (unit + floor) * 0.5001
    again = live & (stratum > 0) & (straddles | (coin * (1 - half) * (1 - half) < half * half))
    if anywhere(again):
        point = tl.where(straddles, _between(start + length, j + 1, coin), j + MARGIN)
        arm, start, length = _locate(row, degree, law, point, again)
        a, b = j - start, start + length - j
        yields = again & ~straddles & (a > 0) & (coin * (1 - a) * (1 - b) < a * b)
        prob = length.to(tl.float32)
        first, first_prob = tl.where(yields, arm, first), tl.where(yields, prob, first_prob)
        second = tl.where(again & straddles, arm, second)
        second_prob = tl.where(again & straddles, prob, second_prob)
    return first, first_prob, second, second_prob
