"""One learned row of `draw`, in two steps, so that its cache misses overlap with other rows' work.

`plan_row` reads the row's summaries, emits its capped arms, lays the blocks end to end, and starts to load
the block under each stratum's point. `finish_row` then finds the arms within those blocks.
"""

from typing import Any, NamedTuple

import numpy as np

from thanos_gnn.kernels.backend import BLOCK, CERTAIN
from thanos_gnn.kernels.numba_ops.lanes import (
    exp,
    first_lanes,
    highest_bit,
    lane,
    largest,
    load,
    lowest_bit,
    prefetch,
    running_sum,
    store,
    total,
    unzip,
    where,
    widen,
)
from thanos_gnn.kernels.numba_ops.launch import Array, inner
from thanos_gnn.kernels.numba_ops.rng import uniform
from thanos_gnn.kernels.numba_ops.summaries import block_summary

_ALL = 2**BLOCK - 1
_JUST_BELOW = 1 - 2.0**-45
_LANE_STARTS = np.arange(0, BLOCK * BLOCK, BLOCK, dtype=np.float32)


class Blocks(NamedTuple):
    """Scratch space, with a value for each block of the rows in hand. Each row is padded to whole vectors."""

    tops: Array
    sums: Array
    masses: Array
    """The block's uncapped weight, relative to the row's largest uncapped weight."""
    counts: Array
    """Of its uncapped arms, as a float."""
    uncapped: Array
    """A bit for each arm."""
    lengths: Array
    ends: Array
    """The block's place on the line of probabilities. One of no length ends at -1, so no search finds it."""


class Plan(NamedTuple):
    """An uncapped arm's probability is `floor + factor * exp(log-weight - top)`."""

    start: int
    first: int
    """Where the row begins in `Blocks`."""
    limit: float
    """Just below the end of its line."""
    capped: int
    top: Any
    factor: float
    floor: float


@inner
def _weigh(blocks: Blocks, first: int, end: int) -> tuple[Any, float]:
    """Fill in the masses; return the largest uncapped log-weight and the row's weight relative to it."""
    top, weight = largest(load(blocks.tops, first, _ALL, 0)), 0.0
    for at in range(first + BLOCK, end, BLOCK):
        top = max(top, largest(load(blocks.tops, at, _ALL, 0)))
    for at in range(first, end, BLOCK):
        masses = exp(load(blocks.tops, at, _ALL, 0) - top) * load(blocks.sums, at, _ALL, 0)
        store(blocks.masses, at, _ALL, masses)
        weight += total(widen(masses))
    return top, weight


@inner
def _cap_heaviest(log_weights: Array, blocks: Blocks, start: int, first: int, top: Any) -> int:
    """Take the first arm of log-weight `top` out of its block, and sum the block again without it."""
    for block in range(first, len(blocks.tops), BLOCK):
        hits = load(blocks.tops, block, _ALL, 0) >= top
        if hits:
            block += lowest_bit(hits)
            break
    at = start + (block - first) * BLOCK
    arm = lowest_bit(load(log_weights, at, blocks.uncapped[block], -np.inf) >= top)
    blocks.uncapped[block] &= ~(1 << arm)
    blocks.counts[block] -= 1
    blocks.tops[block], blocks.sums[block] = block_summary(log_weights, at, blocks.uncapped[block])
    return at + arm


@inner
def _block_at(ends: Array, first: int, block: int, point: float) -> int:
    """The block under `point` in the row that begins at `first`. It is `block` or a later one."""
    at = first + (block - first) // BLOCK * BLOCK
    beyond = load(ends, at, _ALL, 0) > point
    while beyond == 0:
        at += BLOCK
        beyond = load(ends, at, _ALL, 0) > point
    return at + lowest_bit(beyond)


@inner
def _arm_at(log_weights: Array, blocks: Blocks, plan: Plan, block: int, point: float) -> tuple[int, float, float]:
    """The arm of `block` under `point`, its probability, and where it ends."""
    at, bits = plan.start + (block - plan.first) * BLOCK, blocks.uncapped[block]
    weights = exp(load(log_weights, at, bits, -np.inf) - plan.top)
    probs = where(bits, widen(weights) * plan.factor + plan.floor, 0)
    sums = running_sum(probs)
    # The arms are stretched, by a rounding error, to fill exactly what the summary gave their block.
    length, filled = blocks.lengths[block], lane(sums, BLOCK - 1)
    begin = blocks.ends[block] - length
    possible = probs > 0
    beyond = possible & (sums * length > (point - begin) * filled)
    arm = lowest_bit(beyond | 1 << highest_bit(possible))
    return at + arm, lane(probs, arm), begin + lane(sums, arm) * length / filled


@inner
def plan_row(
    log_weights: Array,
    summaries: Array,
    blocks: Blocks,
    first: int,
    start: int,
    degree: int,
    summary: int,
    cut: bool,
    gamma: float,
    key: np.uint64,
    arms: Array,
    probs: Array,
) -> Plan:
    """`arms` and `probs` are the row's k slots. A stratum's slot of `arms` is left holding its block.

    A row is `cut` if it has more arms than the `degree` that are eligible.
    """
    k, count = len(arms), (degree + BLOCK - 1) // BLOCK
    last = first + count - 1
    for done in range(0, count, BLOCK):
        at, left = 2 * (summary + done), 2 * (count - done)
        low = load(summaries, at, first_lanes(left), -np.inf)
        # A load waits for its cache lines even with no lane on, so an empty one stays on lines already here.
        high = load(summaries, at + BLOCK * (left > BLOCK), first_lanes(left - BLOCK), -np.inf)
        store(blocks.tops, first + done, _ALL, unzip(low, high, 0))
        store(blocks.sums, first + done, _ALL, where(first_lanes(count - done), unzip(low, high, 1), 0))
        rest = load(_LANE_STARTS, 0, _ALL, 0) * -1 + min(degree - done * BLOCK, BLOCK * BLOCK)
        store(blocks.counts, first + done, _ALL, where(rest > 0, where(~(rest > BLOCK), rest, BLOCK), 0))
        for block in range(BLOCK):  # a fixed length makes this one store
            blocks.uncapped[first + done + block] = _ALL
    blocks.uncapped[last] = first_lanes(degree - (count - 1) * BLOCK)
    if cut:
        at = start + (count - 1) * BLOCK
        blocks.tops[last], blocks.sums[last] = block_summary(log_weights, at, blocks.uncapped[last])

    capped = 0
    while True:
        top, weight = _weigh(blocks, first, last + 1)
        floor = min(k * gamma / degree, (k - capped) / (degree - capped))
        factor = max(k - capped - floor * (degree - capped), 0.0) / weight
        if floor + factor < CERTAIN or capped == k - 1:
            break
        arms[capped], probs[capped] = _cap_heaviest(log_weights, blocks, start, first, top), 1
        capped += 1

    end = 0.0
    for at in range(first, last + 1, BLOCK):
        lengths = widen(load(blocks.masses, at, _ALL, 0)) * factor + widen(load(blocks.counts, at, _ALL, 0)) * floor
        ends = running_sum(lengths) + end
        store(blocks.lengths, at, _ALL, lengths)
        store(blocks.ends, at, _ALL, where(lengths > 0, ends, -1))
        end = lane(ends, BLOCK - 1)
    block, limit = first, end * _JUST_BELOW
    for j in range(k - capped):
        arms[capped + j] = block = _block_at(blocks.ends, first, block, min(j + uniform(key, 2 * j), limit))
        prefetch(log_weights, start + (block - first) * BLOCK)
        prefetch(log_weights, start + (block - first) * BLOCK + BLOCK - 1)
    return Plan(start, first, limit, capped, top, factor, floor)


@inner
def finish_row(log_weights: Array, blocks: Blocks, plan: Plan, key: np.uint64, arms: Array, probs: Array) -> None:
    """`reference.draw_strata`."""
    # A straddler's a * b / ((1 - a) (1 - b)) is largest at a = b, so a coin above this needs no search.
    half = (plan.floor + plan.factor) / 2
    rare = 1.001 * (half / (1 - half)) ** 2
    previous = -1
    for j in range(len(arms) - plan.capped):
        slot, coin = plan.capped + j, uniform(key, 2 * j + 1)
        arm, prob, end = _arm_at(log_weights, blocks, plan, arms[slot], j + uniform(key, 2 * j))
        again = arm == previous
        if again or (j > 0 and coin < rare):
            # The nudge keeps a coin of nearly 0 from rounding back onto the same arm.
            point = max(end + coin * (j + 1 - end), end * (1 + 2.0**-44)) if again else j
            block = _block_at(blocks.ends, plan.first, plan.first, min(point, plan.limit))
            other, length, end = _arm_at(log_weights, blocks, plan, block, point)
            b = end - j
            a = length - b
            if again or (other != previous and coin * (1 - a) * (1 - b) < a * b):
                arm, prob = other, length
        arms[slot], probs[slot], previous = arm, min(prob, 1.0), arm
