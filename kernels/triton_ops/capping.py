"""Exp3.M's probabilities for the learned rows of a warp: the first half of `draw`. Arguments are as in `blocks.py`.

A *distribution* is (the number of capped arms, `last`, top, unit, floor, whether the row was surveyed). Each other
eligible arm has the probability unit * exp(log-weight - top) + floor. Most rows get theirs from two running sums.
One that has a hole, or may have a capped arm, is *surveyed*: the whole warp reads its blocks, once for each cap.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels import types
from thanos_gnn.kernels.triton_ops.blocks import read_arms, read_blocks, read_summaries, row_held_by, summary_of
from thanos_gnn.kernels.triton_ops.eligible import holes_held_by
from thanos_gnn.kernels.triton_ops.rows import INF, fast_exp
from thanos_gnn.kernels.triton_ops.summaries import BLOCK, NO_WEIGHT
from thanos_gnn.kernels.triton_ops.warp import WARP, held_by, next_leader

CERTAIN = tl.constexpr(types.CERTAIN)

NO_ARM = tl.constexpr(2**31 - 1)

TINY = tl.constexpr(2.0**-100)
"""The least length of an uncapped arm, so that only absent and capped arms have none."""


@triton.jit
def exact_ratio(log_weight: tl.tensor, top: tl.tensor) -> tl.tensor:
    """In float64, so that a survey may change its scale on the way and still agree with the search that follows."""
    return tl.exp(tl.maximum(log_weight.to(tl.float64) - top.to(tl.float64), -700.0))


@triton.jit
def _survey(policy: tl.tuple, row: tl.tuple, holes: tl.tuple, last: tl.tuple) -> tl.tuple:
    """One row's largest uncapped log-weight, the first block that has it, and its uncapped weight relative to it."""
    thread, span = tl.arange(0, WARP), tl.max(row[2])
    home, best, weight = thread, tl.full([WARP], NO_WEIGHT, tl.float32), tl.full([WARP], 0, tl.float64)
    at = 0
    while at * BLOCK < span:
        top, total, _ = read_blocks(policy, row, holes, last, at)
        if at == 0:
            weight = total.to(tl.float64)
        else:
            ratio = exact_ratio(tl.minimum(top, best), tl.maximum(top, best))
            weight = tl.where(top > best, weight * ratio + total, weight + total * ratio)
        home, best = tl.where(top > best, at + thread, home), tl.maximum(top, best)
        at += WARP
    largest = tl.max(best)
    return largest, tl.min(tl.where(best == largest, home, NO_ARM)), tl.sum(weight * exact_ratio(best, largest))


@triton.jit
def _cap(policy: tl.tuple, row: tl.tuple, holes: tl.tuple, k: tl.tensor, floor: tl.tensor, slots: tl.tuple) -> tl.tuple:
    """Cap one row, an arm a round into `slots`. Returns their number, `last`, and the others' top and unit."""
    thread, eligible = tl.arange(0, WARP), row[2] if holes is None else row[2] - holes[2]
    capped, last_log_w, last_arm = 0 * k, tl.full([WARP], INF, tl.float32), 0 * k
    top, unit, going = last_log_w, floor, tl.full([], 1, tl.int1)
    while going:
        largest, home, weight = _survey(policy, row, holes, (last_log_w, last_arm))
        top = tl.broadcast_to(largest, [WARP])
        unit = tl.maximum(k - capped - floor * (eligible - capped), 0.0) / weight
        going = tl.max(((unit + floor >= CERTAIN) & (capped < k - 1)).to(tl.int32)) > 0
        if going:
            log_w = read_arms(policy, row, holes, (last_log_w, last_arm), home, thread, thread < BLOCK)
            last_log_w = top
            last_arm = tl.minimum(home * BLOCK + tl.min(tl.where(log_w == top, thread, BLOCK)), row[2] - 1)
            tl.store(slots[0] + slots[2] + capped, last_arm, thread == 0)
            tl.store(slots[1] + slots[2] + capped, 1.0, thread == 0)
            capped += 1
    return capped, last_log_w, last_arm, top, unit


@triton.jit
def distribution_of(
    policy: tl.tuple,
    row: tl.tuple,
    holes: tl.tuple,
    k: tl.tensor,
    leader: tl.tensor,
    slots: tl.tuple,
    RANGES: tl.constexpr,
) -> tl.tuple:
    """That of each row whose `k` is not 0. Its capped arms go to `slots`, which is as in `strata.note_learned`."""
    _, first, span, _ = row
    learned = k > 0
    running_sums, gamma = policy[4], tl.full([], policy[5], tl.float64)
    eligible = span if holes is None else span - holes[2]
    capped, last_log_w, last_arm = 0 * k, tl.full([WARP], INF, tl.float32), 0 * k

    final = (span - 1) // BLOCK
    top = tl.load(running_sums + first, learned, 0.0).to(tl.float32)
    weight = tl.load(running_sums + first + final, learned & (final > 0), 0.0)
    if RANGES:  # the range may end within the block
        arms = tl.arange(0, BLOCK)[:, None]
        final_top, final_total = summary_of(read_arms(policy, row, None, (last_log_w, last_arm), final, arms, learned))
    else:
        final_top, final_total = read_summaries(policy, row, final, learned)
    weight += (final_total * fast_exp(final_top - top)).to(tl.float64)
    floor = k * gamma / eligible
    unit = k * (1 - gamma) / weight
    # `top` may lie past the end of the range. The test then errs on the safe side, and a weight of 0 fails it.
    surveyed = learned & ~((unit + floor < CERTAIN) & (eligible == span))

    turn = next_leader(leader, surveyed)
    while turn < WARP:
        its_holes = None if holes is None else holes_held_by(turn, holes)
        its_slots = slots[0], slots[1], held_by(turn, slots[2])
        found = _cap(policy, row_held_by(turn, row), its_holes, held_by(turn, k), held_by(turn, floor), its_slots)
        served = leader == turn
        capped = tl.where(served, found[0], capped)
        last_log_w, last_arm = tl.where(served, found[1], last_log_w), tl.where(served, found[2], last_arm)
        top, unit = tl.where(served, found[3], top), tl.where(served, found[4], unit)
        floor = tl.where(served, tl.minimum(floor, (k - capped).to(tl.float64) / (eligible - capped)), floor)
        turn = next_leader(leader, surveyed & (leader > turn))
    return capped, (last_log_w, last_arm), top, unit, tl.maximum(floor, TINY), surveyed
