"""Exp3.M's probabilities for the learned rows of a warp: the first half of `draw`. Arguments are as in `blocks.py`.

Most rows get theirs from two running sums. One that has an excluded arm, may have a capped one, or starts late is
*surveyed*: the whole warp reads its blocks, once for each cap. The difference of two running sums would lose a light
range after a heavy arm.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from thanos_gnn.kernels import types
from thanos_gnn.kernels.triton_ops.blocks import (
    LastCapped,
    Row,
    read_arms,
    read_blocks,
    read_summaries,
    row_held_by,
    summary_of,
)
from thanos_gnn.kernels.triton_ops.eligible import Excluded, excluded_held_by
from thanos_gnn.kernels.triton_ops.rows import INF, fast_exp
from thanos_gnn.kernels.triton_ops.summaries import BLOCK, NO_WEIGHT
from thanos_gnn.kernels.triton_ops.warp import WARP, held_by, next_leader
from thanos_gnn.kernels.types import Drawn, Weights

CERTAIN = tl.constexpr(types.CERTAIN)

NO_ARM = tl.constexpr(2**31 - 1)

TINY = tl.constexpr(2.0**-100)
"""The least length of an uncapped arm, so that only absent and capped arms have none."""


class Distribution(NamedTuple):
    """An eligible arm that is not capped has the probability unit * exp(log-weight - top) + floor."""

    num_capped: tl.tensor
    last: LastCapped
    top: tl.tensor
    unit: tl.tensor
    floor: tl.tensor
    surveyed: tl.tensor


@triton.jit
def exact_ratio(log_weight: tl.tensor, top: tl.tensor) -> tl.tensor:
    """In float64, so that a survey may change its scale on the way and still agree with the search that follows."""
    return tl.exp(tl.maximum(log_weight.to(tl.float64) - top.to(tl.float64), -700.0))


@triton.jit
def _eligible(row: Row, excluded: Excluded) -> tl.tensor:
    return row.span - row.early if excluded is None else row.span - row.early - excluded.size


@triton.jit
def _survey(weights: Weights, row: Row, excluded: Excluded, last: LastCapped) -> tl.tuple:
    """One row's largest uncapped log-weight, the first block that has it, and its uncapped weight relative to it."""
    thread, span = tl.arange(0, WARP), tl.max(row.span)
    home, best, weight = thread, tl.full([WARP], NO_WEIGHT, tl.float32), tl.full([WARP], 0, tl.float64)
    at = 0
    while at * BLOCK < span:
        top, total, _ = read_blocks(weights, row, excluded, last, at)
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
def _cap(
    weights: Weights, row: Row, excluded: Excluded, k: tl.tensor, floor: tl.tensor, drawn: Drawn, first_slot: tl.tensor
) -> tuple[tl.tensor, LastCapped, tl.tensor, tl.tensor]:
    """Cap one row, an arm a round into its slots. Returns their number, the last, and the others' top and unit."""
    thread, eligible = tl.arange(0, WARP), _eligible(row, excluded)
    capped, last_log_w, last_arm = 0 * k, tl.full([WARP], INF, tl.float32), 0 * k
    top, unit, going = last_log_w, floor, tl.full([], 1, tl.int1)
    while going:
        largest, home, weight = _survey(weights, row, excluded, LastCapped(last_log_w, last_arm))
        top = tl.broadcast_to(largest, [WARP])
        unit = tl.maximum(k - capped - floor * (eligible - capped), 0.0) / weight
        going = tl.max(((unit + floor >= CERTAIN) & (capped < k - 1)).to(tl.int32)) > 0
        if going:
            log_w = read_arms(weights, row, excluded, LastCapped(last_log_w, last_arm), home, thread, thread < BLOCK)
            last_log_w = top
            last_arm = tl.minimum(home * BLOCK + tl.min(tl.where(log_w == top, thread, BLOCK)), row.span - 1)
            tl.store(drawn.arms + first_slot + capped, last_arm, thread == 0)
            tl.store(drawn.probs + first_slot + capped, 1.0, thread == 0)
            capped += 1
    return capped, LastCapped(last_log_w, last_arm), top, unit


@triton.jit
def distribution_of(
    weights: Weights,
    gamma: tl.tensor,
    row: Row,
    excluded: Excluded,
    k: tl.tensor,
    leader: tl.tensor,
    drawn: Drawn,
    first_slot: tl.tensor,
    starts_late: tl.tensor,
    RANGES: tl.constexpr,
) -> Distribution:
    """That of each row whose `k` is not 0. Its capped arms are noted in its first slots."""
    learned, gamma = k > 0, tl.full([], gamma, tl.float64)
    eligible = _eligible(row, excluded)
    capped, last_log_w, last_arm = 0 * k, tl.full([WARP], INF, tl.float32), 0 * k

    final = (row.span - 1) // BLOCK
    top = tl.load(weights.running_sums + row.first_block, learned, 0.0).to(tl.float32)
    weight = tl.load(weights.running_sums + row.first_block + final, learned & (final > 0), 0.0)
    if RANGES:  # the range may end within the block
        arms = tl.arange(0, BLOCK)[:, None]
        log_w = read_arms(weights, row, None, LastCapped(last_log_w, last_arm), final, arms, learned)
        final_top, final_total = summary_of(log_w)
    else:
        final_top, final_total = read_summaries(weights, row, final, learned)
    weight += (final_total * fast_exp(final_top - top)).to(tl.float64)
    floor = k * gamma / eligible
    unit = k * (1 - gamma) / weight
    # `top` may lie past the end of the range. The test then errs on the safe side, and a weight of 0 fails it.
    surveyed = learned & (starts_late | ~((unit + floor < CERTAIN) & (eligible == row.span)))

    turn = next_leader(leader, surveyed)
    while turn < WARP:
        its_excluded = None if excluded is None else excluded_held_by(turn, excluded)
        its_slot, its_row = held_by(turn, first_slot), row_held_by(turn, row)
        its_capped, its_last, its_top, its_unit = _cap(
            weights, its_row, its_excluded, held_by(turn, k), held_by(turn, floor), drawn, its_slot
        )
        served = leader == turn
        capped = tl.where(served, its_capped, capped)
        last_log_w = tl.where(served, its_last.log_weight, last_log_w)
        last_arm = tl.where(served, its_last.arm, last_arm)
        top, unit = tl.where(served, its_top, top), tl.where(served, its_unit, unit)
        floor = tl.where(served, tl.minimum(floor, (k - capped).to(tl.float64) / (eligible - capped)), floor)
        turn = next_leader(leader, surveyed & (leader > turn))
    return Distribution(capped, LastCapped(last_log_w, last_arm), top, unit, tl.maximum(floor, TINY), surveyed)
