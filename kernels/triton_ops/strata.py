"""One draw a stratum (`reference.draw_strata`), for many strata at once: the second half of `draw`.

The uncapped arms lie end to end. Values of a row are [ROWS], and those of a stratum [SLOTS, ROWS]. With rows
last, a GPU thread holds one stratum of one row, and its search needs no other thread.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.capping import is_uncapped, read_blocks
from thanos_gnn.kernels.triton_ops.rng import uniform
from thanos_gnn.kernels.triton_ops.rows import INF, anywhere, load_flat
from thanos_gnn.kernels.triton_ops.summaries import BLOCK

MARGIN = tl.constexpr(2.0**-32)
"""A point keeps this far inside its range, so that float64 rounding cannot move it to an arm outside."""

TINY = tl.constexpr(2.0**-100)
"""The least length of an uncapped arm, so that only absent and capped arms have none."""


@triton.jit
def _piece_at(lengths: tl.tensor, point: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Lay axis 0 of `lengths` end to end from 0: the index, start and length of the piece at each point.

    That is the last one that starts at or before the point and is not empty, or -1 for a point below 0.
    """
    starts = tl.where(lengths > 0, tl.cumsum(lengths, 0) - lengths, INF)
    if len(lengths.shape) == 2:  # a row's points share their pieces
        starts, lengths = starts[:, None, :], lengths[:, None, :]
    piece = tl.arange(0, lengths.shape[0])[:, None, None]
    index = tl.max(tl.where(starts <= point, piece, -1), 0)
    found = piece == index
    return index, tl.sum(tl.where(found, starts, 0.0), 0), tl.sum(tl.where(found, lengths, 0.0), 0)


@triton.jit
def _locate(
    row: tl.tuple, degree: tl.tensor, law: tl.tuple, point: tl.tensor, live: tl.tensor, SPAN: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The arm at each `live` point, with its start and length. Reads summaries, then one block a point."""
    _, log_weights, _, _, _ = row
    capped, last_log_w, last_arm, top, unit, floor = law
    floor = tl.maximum(floor, TINY)
    block = tl.full(point.shape, 0, tl.int32)
    block_start = tl.full(point.shape, 0, tl.float64)
    block_length = tl.full(point.shape, 0, tl.float64)
    passed = tl.full(degree.shape, 0, tl.float64)
    furthest = tl.max(tl.where(live, point, -1.0), 0)
    at = 0
    while anywhere((at * BLOCK < degree) & (passed <= furthest)):
        tops, totals, sizes = read_blocks(row, degree, capped, at + tl.arange(0, SPAN)[:, None], point.shape[0])
        lengths = unit * totals * tl.exp(tops.to(tl.float64) - top) + floor * sizes
        index, start, length = _piece_at(lengths, point - passed)
        block = tl.where(index >= 0, at + index, block)
        block_start = tl.where(index >= 0, passed + start, block_start)
        block_length = tl.where(index >= 0, length, block_length)
        passed += tl.sum(lengths, 0)
        at += SPAN

    arm = block * BLOCK + tl.arange(0, BLOCK)[:, None, None]
    log_w = load_flat(log_weights + arm, live & (arm < degree), INF)  # an absent arm passes for a capped one
    uncapped = is_uncapped(log_w, arm, last_log_w, last_arm)
    lengths = tl.where(uncapped, unit * tl.exp(log_w - top).to(tl.float64) + floor, 0.0)
    # The summary was rounded to float32, so the arms are stretched to fill exactly their block's interval.
    total = tl.sum(lengths, 0)
    stretch = block_length / total
    index, start, length = _piece_at(lengths, tl.maximum((point - block_start) / stretch, total * 2.0**-50))
    return block * BLOCK + index, block_start + start * stretch, length * stretch


@triton.jit
def _between(low: tl.tensor, high: tl.tensor, number: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(low + number * (high - low), low + MARGIN), high - MARGIN)


@triton.jit
def propose(
    row: tl.tuple,
    degree: tl.tensor,
    law: tl.tuple,
    key: tl.tensor,
    stratum: tl.tensor,
    live: tl.tensor,
    SPAN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Each stratum's first choice, its second for when the stratum before took that, and their probabilities.

    Neither depends on another stratum's pick, so all are searched together.
    """
    _, _, _, _, unit, floor = law
    j = stratum.to(tl.float64)
    arm, start, length = _locate(row, degree, law, _between(j, j + 1, uniform(key, 2 * stratum)), live, SPAN)
    first, first_prob = arm, length.to(tl.float32)
    second, second_prob = first, first_prob

    # An arm that straddles j needs a second choice from the rest of the stratum. Any other may yield to the
    # straddler, whose chance is greatest if it is the row's longest arm and j halves it.
    coin = uniform(key, 2 * stratum + 1)
    straddles = start < j
    half = (unit + floor) * 0.5001
    again = live & (stratum > 0) & (straddles | (coin * (1 - half) * (1 - half) < half * half))
    if anywhere(again):
        point = tl.where(straddles, _between(start + length, j + 1, coin), j + MARGIN)
        arm, start, length = _locate(row, degree, law, point, again, SPAN)
        a, b = j - start, start + length - j
        yields = again & ~straddles & (a > 0) & (coin * (1 - a) * (1 - b) < a * b)
        prob = length.to(tl.float32)
        first, first_prob = tl.where(yields, arm, first), tl.where(yields, prob, first_prob)
        second = tl.where(again & straddles, arm, second)
        second_prob = tl.where(again & straddles, prob, second_prob)
    return first, first_prob, second, second_prob
