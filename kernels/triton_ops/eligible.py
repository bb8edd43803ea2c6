"""Searches in a row: for a time, and for the excluded arms within a range.

Arms are counted from the row's start. A row with none excluded pays one comparison for each search.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.rows import anywhere
from thanos_gnn.kernels.triton_ops.warp import held_by


class Exclusion(NamedTuple):
    """The excluded arms of all batches."""

    keys: tl.tensor
    """`Request.excluded`."""
    size: tl.int64
    num_arms: tl.int64
    """Those of the graph."""


class Excluded(NamedTuple):
    """Each row's part of an `Exclusion`."""

    keys: tl.tensor
    first: tl.tensor
    size: tl.tensor
    origin: tl.tensor
    """The key that the row's first arm would have."""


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
def excluded_in(exclusion: Exclusion, batch: tl.tensor, start: tl.tensor, span: tl.tensor) -> Excluded:
    keys, origin, size = exclusion.keys, batch * exclusion.num_arms + start, tl.where(span > 0, exclusion.size, 0)
    first = count_to(keys, size, origin - 1, 0)
    return Excluded(keys, first, count_to(keys + first, tl.minimum(size - first, span), origin + span - 1, 0), origin)


@triton.jit
def excluded_held_by(thread: tl.tensor, excluded: Excluded) -> Excluded:
    keys, first, size, origin = excluded
    return Excluded(keys, held_by(thread, first), held_by(thread, size), held_by(thread, origin))


@triton.jit
def excluded_bits(excluded: Excluded, start: tl.tensor, span: tl.constexpr, live: tl.tensor) -> tl.tensor:
    """A bit for each of the `span` arms from each `live` `start` that is excluded."""
    keys, first, size, origin = excluded
    at = count_to(keys + first, tl.where(live, size, 0), origin + start - 1, 0)
    bits = 0 * at
    live &= at < size
    while anywhere(live):
        arm = (tl.load(keys + first + at, live, 0) - origin).to(tl.int32) - start
        live &= arm < span
        bits |= tl.where(live, 1 << arm, 0)
        at += 1
        live &= at < size
    return bits


@triton.jit
def past_excluded(excluded: Excluded, arm: tl.tensor) -> tl.tensor:
    """The arm that would be number `arm` if the excluded ones were taken out."""
    return arm + count_to(excluded.keys + excluded.first, excluded.size, excluded.origin + arm, 1)
