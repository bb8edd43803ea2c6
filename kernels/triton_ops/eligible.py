"""Searches in a row: for a time, and for its *holes*, which are the excluded arms within a range.

`holes` is (the excluded arms, the row's first among them, their number, what the row's first arm is called there).
Arms are counted from the row's start. A row without holes pays one comparison for each search.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.rows import anywhere
from thanos_gnn.kernels.triton_ops.warp import held_by


@triton.jit
def count_to(values: tl.tensor, count: tl.tensor, limit: tl.tensor, SLOPE: tl.constexpr) -> tl.tensor:
    """For how many i below `count` the ascending `values[i] - SLOPE * i` is at most `limit`, by bisection."""
    high = (count + 0 * limit).to(tl.int32)
    low, longest = 0 * high, tl.max(high)
    while longest > 0:
        middle = low + (high - low) // 2
        within = (low < high) & (tl.load(values + middle, low < high, 0) - SLOPE * middle <= limit)
        low, high = tl.where(within, middle + 1, low), tl.where(within, high, middle)
        longest //= 2
    return low


@triton.jit
def holes_in(exclusion: tl.tuple, batch: tl.tensor, start: tl.tensor, span: tl.tensor) -> tl.tuple:
    """`exclusion` is `Request.excluded`, its length, and the number of arms in the graph."""
    excluded, count, num_arms = exclusion
    origin, count = batch * num_arms + start, tl.where(span > 0, count, 0)
    first = count_to(excluded, count, origin - 1, 0)
    return excluded, first, count_to(excluded + first, tl.minimum(count - first, span), origin + span - 1, 0), origin


@triton.jit
def holes_held_by(thread: tl.tensor, holes: tl.tuple) -> tl.tuple:
    return holes[0], held_by(thread, holes[1]), held_by(thread, holes[2]), held_by(thread, holes[3])


@triton.jit
def hole_bits(holes: tl.tuple, start: tl.tensor, size: tl.constexpr, live: tl.tensor) -> tl.tensor:
    """A bit for each hole among the `size` arms from each `live` `start`."""
    excluded, first, count, origin = holes
    hole = count_to(excluded + first, tl.where(live, count, 0), origin + start - 1, 0)
    bits = 0 * hole
    live &= hole < count
    while anywhere(live):
        arm = (tl.load(excluded + first + hole, live, 0) - origin).to(tl.int32) - start
        live &= arm < size
        bits |= tl.where(live, 1 << arm, 0)
        hole += 1
        live &= hole < count
    return bits


@triton.jit
def past_holes(holes: tl.tuple, arm: tl.tensor) -> tl.tensor:
    """The arm that would be number `arm` if the holes were closed up."""
    excluded, first, count, origin = holes
    return arm + count_to(excluded + first, count, origin + arm, 1)
