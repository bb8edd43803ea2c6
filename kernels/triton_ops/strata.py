"""One draw a stratum (`reference.draw_strata`), a stratum a thread: the second half of `draw`.

A row's uncapped arms lie end to end. Arguments are as in `blocks.py` and `capping.py`, and a *piece* of that line is
(the number of a block or arm, its start, its end).

A point keeps `MARGIN` from the ends of its stratum, and an uncapped arm is shorter than a stratum by 1 - `CERTAIN`.
Both gaps are wider than the rounding error that they cover, which keeps the k picks distinct.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.blocks import LastCapped, Row, read_arms, read_blocks, row_held_by
from thanos_gnn.kernels.triton_ops.capping import Distribution, exact_ratio
from thanos_gnn.kernels.triton_ops.collisions import collides
from thanos_gnn.kernels.triton_ops.eligible import Excluded, excluded_held_by
from thanos_gnn.kernels.triton_ops.rng import uniform
from thanos_gnn.kernels.triton_ops.rows import INF, anywhere, fast_exp
from thanos_gnn.kernels.triton_ops.summaries import BLOCK
from thanos_gnn.kernels.triton_ops.warp import WARP, held_by, next_leader
from thanos_gnn.kernels.types import Drawn, Weights

MARGIN = tl.constexpr(2.0**-32)
"""A point keeps this far inside its range, so that float64 rounding cannot move it to an arm outside."""


@triton.jit
def _look_up(
    weights: Weights, row: Row, distribution: Distribution, k: tl.tensor, point: tl.tensor, live: tl.tensor
) -> tl.tuple:
    """The block under each `live` point, from the running sums."""
    unit, floor, running_sums = distribution.unit, distribution.floor, weights.running_sums + row.first_block
    low, high = 0 * k, tl.where(live, (row.span - 1) // BLOCK + 1, 0)
    start, end = tl.full([WARP], 0, tl.float64), k.to(tl.float64)
    longest = tl.max(high)
    while longest > 1:
        first, count = low, high - low
        for quarter in tl.static_range(1, 4):  # three loads that wait together do the work of two in a row
            block = first + (count * quarter >> 2)
            border = unit * tl.load(running_sums + block, block > first, 0.0) + floor * (block * BLOCK)
            inside = (first < block) & (block < high)
            after, before = inside & (border <= point), inside & (border > point)
            low, start = tl.where(after, block, low), tl.where(after, border, start)
            high, end = tl.where(before, block, high), tl.where(before, border, end)
        longest = (longest + 3) >> 2
    return low, start, end


@triton.jit
def _scan(
    weights: Weights,
    row: Row,
    excluded: Excluded,
    distribution: Distribution,
    turn: tl.tensor,
    point: tl.tensor,
    searching: tl.tensor,
    piece: tl.tuple,
) -> tl.tuple:
    """`piece`, with the block under each `searching` point of the surveyed row that `turn` leads."""
    row = row_held_by(turn, row)
    last = LastCapped(held_by(turn, distribution.last.log_weight), held_by(turn, distribution.last.arm))
    its_excluded = None if excluded is None else excluded_held_by(turn, excluded)
    top, unit = held_by(turn, distribution.top), held_by(turn, distribution.unit)
    floor = held_by(turn, distribution.floor)
    block, start, end = piece
    thread, passed = tl.arange(0, WARP), tl.full([WARP], 0, tl.float64)
    at = 0
    while anywhere(searching):
        tops, totals, counts = read_blocks(weights, row, its_excluded, last, at)
        ends = passed + tl.cumsum(unit * totals * exact_ratio(tops, top) + floor * counts, 0)
        before, step = 0 * thread, WARP // 2
        while step > 0:
            before = tl.where(tl.gather(ends, before + step - 1, 0) <= point, before + step, before)
            step >>= 1
        block = tl.where(searching, tl.minimum(at + before, (row.span - 1) // BLOCK), block)
        start = tl.where(searching, tl.where(before > 0, tl.gather(ends, tl.maximum(before - 1, 0), 0), passed), start)
        end = tl.where(searching, tl.gather(ends, before, 0), end)
        at, passed = at + WARP, held_by(WARP - 1, ends)
        searching &= (passed <= point) & (at * BLOCK < row.span)
    return block, start, end


@triton.jit
def _walk(lengths: tl.tensor, point: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Lay axis 0 of `lengths` end to end. Of those above 0 that start by `point`, the last one's number and start."""
    numbers, starts = tl.arange(0, lengths.shape[0])[:, None], tl.cumsum(lengths, 0) - lengths
    number = tl.max(tl.where((lengths > 0) & (starts <= point), numbers, 0), 0)
    return number, tl.sum(tl.where(numbers == number, starts, 0.0), 0)


@triton.jit
def _locate(
    weights: Weights,
    row: Row,
    excluded: Excluded,
    distribution: Distribution,
    k: tl.tensor,
    leader: tl.tensor,
    point: tl.tensor,
    live: tl.tensor,
) -> tl.tuple:
    """The arm under each `live` point, as a piece, and its probability."""
    _, last, top, unit, floor, surveyed = distribution
    block, start, end = _look_up(weights, row, distribution, k, point, live & ~surveyed)
    turn = next_leader(leader, live & surveyed)
    while turn < WARP:
        searching = live & (leader == turn)
        block, start, end = _scan(weights, row, excluded, distribution, turn, point, searching, (block, start, end))
        turn = next_leader(leader, live & surveyed & (leader > turn))

    # The quarter of the block, and then the arm in it: float64 for all arms at once would take too many registers.
    share, quarters = tl.maximum((point - start) / (end - start), 0.0), tl.arange(0, 4)[:, None, None]
    arms = quarters * (BLOCK // 4) + tl.arange(0, BLOCK // 4)[None, :, None]
    log_w = read_arms(weights, row, excluded, last, block, arms, live)
    probs = tl.where(log_w > -INF, unit.to(tl.float32) * fast_exp(log_w - top) + floor.to(tl.float32), 0.0)
    lengths = tl.sum(probs.to(tl.float64), 1)
    total = tl.sum(lengths, 0)
    quarter, passed = _walk(lengths, share * total)
    probs = tl.sum(tl.where(quarters == quarter, probs, 0.0), 0)
    arm, more = _walk(probs.to(tl.float64), share * total - passed)
    prob = tl.sum(tl.where(tl.arange(0, BLOCK // 4)[:, None] == arm, probs, 0.0), 0)
    stretch = (end - start) / total  # by a rounding error, so that the arms fill exactly their block
    start += (passed + more) * stretch
    return block * BLOCK + quarter * (BLOCK // 4) + arm, start, start + prob * stretch, prob


@triton.jit
def _between(low: tl.tensor, high: tl.tensor, number: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(low + number * (high - low), low + MARGIN), high - MARGIN)


@triton.jit
def _propose(
    weights: Weights,
    row: Row,
    excluded: Excluded,
    distribution: Distribution,
    k: tl.tensor,
    leader: tl.tensor,
    key: tl.tensor,
    stratum: tl.tensor,
    live: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Each stratum's first choice, its second for when the stratum before took that, and their probabilities.

    Neither depends on another stratum's pick, so all are searched together.
    """
    j = stratum.to(tl.float64)
    point = _between(j, j + 1, uniform(key, 2 * stratum))
    first, first_prob = 0 * stratum, tl.full([WARP], 1, tl.float32)
    second, second_prob, straddles = first, first_prob, stratum < 0
    going = tl.full([], 1, tl.int1)
    # As a loop, the search is compiled once. Whatever were moved out of it would hold a register all through it.
    for search in tl.range(2, loop_unroll_factor=1, disable_licm=True):
        if going:
            arm, start, end, prob = _locate(weights, row, excluded, distribution, k, leader, point, live)
            coin = uniform(key, 2 * stratum + 1)
            if search == 0:
                first, first_prob, second, second_prob, straddles = arm, prob, arm, prob, start < j
                # An arm that straddles j needs a second choice from the rest of the stratum. Any other may yield to the
                # straddler, whose chance is greatest if it is the row's longest arm and j halves it.
                half = (distribution.unit.to(tl.float32) + distribution.floor.to(tl.float32)) * 0.5001
                live &= (stratum > 0) & (straddles | (coin.to(tl.float32) * (1 - half) * (1 - half) < half * half))
                point = tl.where(straddles, _between(end, j + 1, coin), j + MARGIN)
                # No second choice is taken unless two first ones are equal. Thread 0 cannot see the stratum before.
                equal = first == held_by(tl.maximum(tl.arange(0, WARP) - 1, 0), first)
                going = anywhere(live & (equal | ~straddles))
            else:
                a, b = j - start, end - j
                yields = live & ~straddles & (a > 0) & (coin * (1 - a) * (1 - b) < a * b)
                second = tl.where(live & straddles, arm, first)
                second_prob = tl.where(live & straddles, prob, first_prob)
                first, first_prob = tl.where(yields, arm, first), tl.where(yields, prob, first_prob)
    return first, first_prob, second, second_prob


@triton.jit
def note_strata(
    weights: Weights,
    row: Row,
    excluded: Excluded,
    distribution: Distribution,
    k: tl.tensor,
    leader: tl.tensor,
    width: tl.tensor,
    key: tl.tensor,
    drawn: Drawn,
    first_slot: tl.tensor,
) -> None:
    """Note the picks of each row whose `k` is not 0, and their probabilities, in the slots after its capped arms."""
    capped = distribution.num_capped
    stratum, latest = tl.arange(0, WARP) - leader, tl.full([WARP], -1, tl.int32)
    while anywhere(stratum < k - capped):
        live = stratum < k - capped
        first, first_prob, second, second_prob = _propose(
            weights, row, excluded, distribution, k, leader, key, stratum, live
        )
        collided = collides(first == latest, first, second, leader, width)
        pick, slot = tl.where(collided, second, first), first_slot + (capped + stratum)
        tl.store(drawn.arms + slot, pick, live)
        tl.store(drawn.probs + slot, tl.minimum(tl.where(collided, second_prob, first_prob), 1.0), live)
        stratum, latest = stratum + width, held_by(WARP - 1, pick)
