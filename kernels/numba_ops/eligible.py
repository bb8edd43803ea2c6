"""Searches in a row: for a time, and for the excluded arms within a range."""

from thanos_gnn.kernels.numba_ops.launch import Array, inner


@inner
def passing(values: Array, low: int, high: int, limit: int, slope: int) -> int:
    """The first i from `low` to `high` at which the ascending `values[i] - slope * i` is above `limit`."""
    size = high - low
    while size > 0:  # with no branch on the comparison, which is as good as random
        half = size // 2
        low += (values[low + half] - slope * (low + half) <= limit) * (size - half)
        size = half
    return low


@inner
def excluded_in(excluded: Array, first: int, last: int, start: int, stop: int) -> tuple[int, int]:
    """The range of `excluded[first:last]` that lies among the arms from `start` to `stop`."""
    low = passing(excluded, first, last, start - 1, 0)
    if low == last or excluded[low] >= stop:
        return low, low
    return low, passing(excluded, low, last, stop - 1, 0)


@inner
def past_excluded(excluded: Array, low: int, high: int, arm: int) -> int:
    """The arm that would be number `arm` if `excluded[low:high]` were taken out."""
    return arm + passing(excluded, low, high, arm - low, 1) - low
