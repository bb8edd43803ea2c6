"""The learned rows of `draw`, a few dozen at a time.

One row's steps form a long chain, which leaves the processor idle. So each step is taken for all rows in hand
before the next: `lay_out` puts their blocks end to end, `aim` finds the block under each stratum's point, `search`
finds the arm within it, and `settle` corrects the few strata that an arm straddles.
"""

from typing import Any, NamedTuple

import numpy as np

from thanos_gnn.kernels.numba_ops.lanes import (
    ALL_LANES,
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
from thanos_gnn.kernels.numba_ops.summaries import NO_WEIGHT, block_summary
from thanos_gnn.kernels.types import BLOCK, CERTAIN

_JUST_BELOW = 1 - 2.0**-45
_LANE_STARTS = np.arange(0, BLOCK * BLOCK, BLOCK, dtype=np.float32)
_AHEAD = 16
"""Picks between starting to load a block and searching it."""

ROW = np.dtype(
    [
        ("key", np.uint64),
        ("slot", np.int64),  # its first in the output
        ("k", np.int64),
        ("start", np.int64),  # of the block that its range begins in
        ("early", np.int64),  # the arms of that block before its range
        ("degree", np.int64),  # the arms from `start` to the end of its range, early and excluded ones too
        ("first_excluded", np.int64),  # where its own begin in the hop's
        ("num_excluded", np.int64),
        ("summary", np.int64),
        ("cut", np.bool_),  # whether it has more arms than those
        ("first", np.int64),  # where it begins in `Blocks`
        ("capped", np.int64),
        ("top", np.float32),  # an uncapped arm's probability is floor + factor * exp(log-weight - top)
        ("weight", np.float64),
        ("factor", np.float64),
        ("floor", np.float64),
        ("limit", np.float64),  # just below the end of its line
    ],
    align=True,
)
PICK = np.dtype([("row", np.int64), ("slot", np.int64), ("block", np.int64), ("at", np.int64), ("point", np.float64)])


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


@inner
def padded_blocks(degree: int) -> int:
    return ((degree - 1) // BLOCK**2 + 1) * BLOCK


@inner
def _take_out(log_weights: Array, blocks: Blocks, row: Any, arm: int) -> None:
    """Sum the block of a capped or excluded arm again without it."""
    block, bit = row.first + (arm - row.start) // BLOCK, (arm - row.start) % BLOCK
    blocks.uncapped[block] &= ~(1 << bit)
    blocks.counts[block] -= 1
    blocks.tops[block], blocks.sums[block] = block_summary(log_weights, arm - bit, blocks.uncapped[block])


@inner
def _read(log_weights: Array, summaries: Array, excluded: Array, blocks: Blocks, row: Any) -> None:
    count = (row.degree + BLOCK - 1) // BLOCK
    first, last = row.first, row.first + count - 1
    for done in range(0, count, BLOCK):
        at, left = 2 * (row.summary + done), 2 * (count - done)
        low = load(summaries, at, first_lanes(left), -np.inf)
        # A load waits for its cache lines even with no lane on, so an empty one stays on lines already here.
        high = load(summaries, at + BLOCK if left > BLOCK else at, first_lanes(left - BLOCK), -np.inf)
        store(blocks.tops, first + done, ALL_LANES, unzip(low, high, 0))
        store(blocks.sums, first + done, ALL_LANES, where(first_lanes(count - done), unzip(low, high, 1), 0))
        rest = load(_LANE_STARTS, 0, ALL_LANES, 0) * -1 + min(row.degree - done * BLOCK, BLOCK * BLOCK)
        store(blocks.counts, first + done, ALL_LANES, where(rest > 0, where(~(rest > BLOCK), rest, BLOCK), 0))
        for block in range(BLOCK):  # a fixed length makes this one store
            blocks.uncapped[np.uint64(first + done + block)] = ALL_LANES
    blocks.uncapped[last] = first_lanes(row.degree - (count - 1) * BLOCK)
    if row.cut:
        at = row.start + (count - 1) * BLOCK
        blocks.tops[last], blocks.sums[last] = block_summary(log_weights, at, blocks.uncapped[last])
    if row.early:
        blocks.uncapped[first] &= -1 << row.early
        blocks.counts[first] -= row.early
        blocks.tops[first], blocks.sums[first] = block_summary(log_weights, row.start, blocks.uncapped[first])
    for i in range(row.first_excluded, row.first_excluded + row.num_excluded):
        _take_out(log_weights, blocks, row, excluded[i])


@inner
def _find_top(blocks: Blocks, row: Any) -> None:
    top = NO_WEIGHT
    for at in range(row.first, row.first + padded_blocks(row.degree), BLOCK):
        top = max(top, largest(load(blocks.tops, at, ALL_LANES, 0)))
    row.top = top


@inner
def _weigh(blocks: Blocks, row: Any) -> None:
    weight = 0.0
    for at in range(row.first, row.first + padded_blocks(row.degree), BLOCK):
        masses = exp(load(blocks.tops, at, ALL_LANES, 0) - row.top) * load(blocks.sums, at, ALL_LANES, 0)
        store(blocks.masses, at, ALL_LANES, masses)
        weight += total(widen(masses))
    row.weight = weight


@inner
def _cap_heaviest(log_weights: Array, blocks: Blocks, row: Any) -> int:
    """Take the first arm of log-weight `top` out of its block."""
    for block in range(row.first, len(blocks.tops), BLOCK):
        hits = load(blocks.tops, block, ALL_LANES, 0) >= row.top
        if hits:
            block += lowest_bit(hits)
            break
    at = row.start + (block - row.first) * BLOCK
    arm = at + lowest_bit(load(log_weights, at, blocks.uncapped[block], -np.inf) >= row.top)
    _take_out(log_weights, blocks, row, arm)
    return arm


@inner
def _cap(log_weights: Array, blocks: Blocks, row: Any, gamma: float, arms: Array, probs: Array) -> None:
    """Emit the capped arms, and find the distribution of the others."""
    k, eligible = row.k, row.degree - row.early - row.num_excluded
    capped, floor = 0, k * gamma / eligible
    while True:
        factor = max(k - capped - floor * (eligible - capped), 0.0) / row.weight
        if floor + factor < CERTAIN or capped == k - 1:
            break
        arms[row.slot + capped], probs[row.slot + capped] = _cap_heaviest(log_weights, blocks, row), 1
        capped += 1
        floor = min(floor, (k - capped) / (eligible - capped))
        _find_top(blocks, row)
        _weigh(blocks, row)
    row.capped, row.floor, row.factor = capped, floor, factor


@inner
def lay_out(
    log_weights: Array,
    summaries: Array,
    excluded: Array,
    blocks: Blocks,
    rows: Array,
    gamma: float,
    arms: Array,
    probs: Array,
) -> None:
    for row in rows:
        _read(log_weights, summaries, excluded, blocks, row)
        _find_top(blocks, row)
    for row in rows:
        _weigh(blocks, row)
    for row in rows:
        _cap(log_weights, blocks, row, gamma, arms, probs)
    for row in rows:
        end = 0.0
        for at in range(row.first, row.first + padded_blocks(row.degree), BLOCK):
            masses, counts = widen(load(blocks.masses, at, ALL_LANES, 0)), widen(load(blocks.counts, at, ALL_LANES, 0))
            lengths = masses * row.factor + counts * row.floor
            ends = running_sum(lengths) + end
            store(blocks.lengths, at, ALL_LANES, lengths)
            store(blocks.ends, at, ALL_LANES, where(lengths > 0, ends, -1))
            end = lane(ends, BLOCK - 1)
        row.limit = end * _JUST_BELOW


@inner
def _block_at(ends: Array, block: int, point: float) -> int:
    """The block under `point`, which is `block` or a later one of its row."""
    at = block // BLOCK * BLOCK
    beyond = load(ends, at, ALL_LANES, 0) > point
    while beyond == 0:
        at += BLOCK
        beyond = load(ends, at, ALL_LANES, 0) > point
    return at + lowest_bit(beyond)


@inner
def _prefetch_block(log_weights: Array, at: int) -> None:
    prefetch(log_weights, at)
    prefetch(log_weights, at + BLOCK - 1)


@inner
def aim(log_weights: Array, blocks: Blocks, rows: Array, picks: Array) -> int:
    """List a pick for each stratum, and return their number. Every row has one at least."""
    count = 0
    for number, row in enumerate(rows):
        block = row.first
        for j in range(row.k - row.capped):
            pick, point = picks[count], j + uniform(row.key, 2 * j)
            block = _block_at(blocks.ends, block, min(point, row.limit))
            pick.row, pick.slot, pick.point = number, row.slot + row.capped + j, point
            pick.block, pick.at = block, row.start + (block - row.first) * BLOCK
            if count < _AHEAD:
                _prefetch_block(log_weights, pick.at)
            count += 1
    return count


@inner
def _weights(log_weights: Array, blocks: Blocks, row: Any, block: int) -> Any:
    return exp(load(log_weights, row.start + (block - row.first) * BLOCK, blocks.uncapped[block], -np.inf) - row.top)


@inner
def _line(blocks: Blocks, row: Any, block: int, weights: Any) -> tuple[Any, Any]:
    """The probabilities of a block's arms, and their running sum."""
    probs = where(blocks.uncapped[block], widen(weights) * row.factor + row.floor, 0)
    return probs, running_sum(probs)


@inner
def _lane_at(blocks: Blocks, block: int, probs: Any, sums: Any, point: float) -> int:
    """The arms are stretched, by a rounding error, to fill exactly what the summary gave their block."""
    length, possible = blocks.lengths[block], probs > 0
    beyond = possible & (sums * length > (point - (blocks.ends[block] - length)) * lane(sums, BLOCK - 1))
    return lowest_bit(beyond | 1 << highest_bit(possible))


@inner
def search(
    log_weights: Array, indices: Array, blocks: Blocks, rows: Array, picks: Array, arms: Array, probs: Array
) -> None:
    """Each turn takes one step for each of three picks, so that no step waits for the one before it."""
    last = len(picks) - 1
    near, far = picks[0], picks[min(1, last)]
    line, sums = _line(blocks, rows[near.row], near.block, _weights(log_weights, blocks, rows[near.row], near.block))
    weights = _weights(log_weights, blocks, rows[far.row], far.block)
    for turn in range(len(picks)):
        _prefetch_block(log_weights, picks[min(turn + _AHEAD, last)].at)
        pick, near, far = picks[turn], picks[min(turn + 1, last)], picks[min(turn + 2, last)]
        arm = _lane_at(blocks, pick.block, line, sums, pick.point)
        arms[pick.slot], probs[pick.slot] = pick.at + arm, min(lane(line, arm), 1.0)
        prefetch(indices, pick.at + arm)
        line, sums = _line(blocks, rows[near.row], near.block, weights)
        weights = _weights(log_weights, blocks, rows[far.row], far.block)


@inner
def _arm_at(log_weights: Array, blocks: Blocks, row: Any, point: float) -> tuple[int, float, float]:
    """The arm under `point`, its probability, and where it ends."""
    block = _block_at(blocks.ends, row.first, min(point, row.limit))
    probs, sums = _line(blocks, row, block, _weights(log_weights, blocks, row, block))
    arm, length = _lane_at(blocks, block, probs, sums, point), blocks.lengths[block]
    end = blocks.ends[block] - length + lane(sums, arm) * length / lane(sums, BLOCK - 1)
    return row.start + (block - row.first) * BLOCK + arm, lane(probs, arm), end


@inner
def settle(log_weights: Array, blocks: Blocks, row: Any, arms: Array, probs: Array) -> None:
    """The corrections of `reference.draw_strata`."""
    # A straddler's a * b / ((1 - a) (1 - b)) is largest at a = b, so a coin above this needs no search.
    half = (row.floor + row.factor) / 2
    rare = 1.001 * (half / (1 - half)) ** 2
    for j in range(1, row.k - row.capped):
        slot, coin = row.slot + row.capped + j, uniform(row.key, 2 * j + 1)
        if arms[slot] == arms[slot - 1]:
            _, _, end = _arm_at(log_weights, blocks, row, j + uniform(row.key, 2 * j))
            # The nudge keeps a coin of nearly 0 from rounding back onto the same arm.
            arm, prob, _ = _arm_at(log_weights, blocks, row, max(end + coin * (j + 1 - end), end * (1 + 2.0**-44)))
            arms[slot], probs[slot] = arm, min(prob, 1.0)
        elif coin < rare:
            arm, prob, end = _arm_at(log_weights, blocks, row, np.float64(j))
            b = end - j
            a = prob - b
            if arm != arms[slot - 1] and coin * (1 - a) * (1 - b) < a * b:
                arms[slot], probs[slot] = arm, min(prob, 1.0)
