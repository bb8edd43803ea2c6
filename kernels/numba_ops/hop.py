"""What every kind of draw takes and gives. Each is a kernel of `part, parts, inputs, state, hop, out`."""

from typing import NamedTuple

import numpy as np

from thanos_gnn.kernels.numba_ops.eligible import excluded_in, past_excluded
from thanos_gnn.kernels.numba_ops.gather import take
from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, inner
from thanos_gnn.kernels.numba_ops.rng import hop_key

NO_IDS = np.empty(0, np.int64)
"""Stands for an absent array, so that one compiled kernel serves with and without it."""

ASKER = np.dtype([(name, np.int64) for name in ("stream", "position", "first_excluded", "last_excluded")])
"""A row of `types.Askers`, with the range of the excluded arms that are its batch's."""

NO_ASKERS = np.empty(0, ASKER)


class Rows(NamedTuple):
    """`types.Hop`. Without ranges, `starts` and `stops` are empty."""

    rows: Array
    rowptr: Array
    starts: Array
    stops: Array
    excluded: Array
    fanout: int
    depth: int
    first_target: int
    askers: Array


class Slots(NamedTuple):
    """`types.Drawn`."""

    arms: Array
    sources: Array
    targets: Array
    probs: Array
    degree_over_k: Array


class Span(NamedTuple):
    """A row's eligible arms are those from `start` to `stop`, less the excluded ones from `low` to `high`."""

    start: int
    stop: int
    low: int
    high: int
    degree: int
    k: int
    """How many of them it draws."""


@inner
def arm_range(indptr: Array, hop: Rows, row: int) -> tuple[int, int]:
    """Empty for padding, and for a row without slots."""
    node = hop.rows[row]
    if node < 0 or hop.rowptr[row] == hop.rowptr[row + 1]:
        return 0, 0
    return (hop.starts[row], hop.stops[row]) if len(hop.stops) else (indptr[node], indptr[node + 1])


@inner
def keys_of(hop: Rows, key: np.uint64, row: int) -> tuple[np.uint64, int]:
    """A row's `hop_key` and its position, which are `key` and `row` unless it has an asker."""
    if len(hop.askers):
        return hop_key(hop.askers[row].stream, hop.depth), hop.askers[row].position
    return key, row


@inner
def open_slots(indptr: Array, hop: Rows, row: int, out: Slots) -> Span:
    """Fill in a row's slots as for a uniform draw, but for the arms that it draws and their sources."""
    at, end = hop.rowptr[row], hop.rowptr[row + 1]
    start, stop = arm_range(indptr, hop, row)
    first, last = 0, len(hop.excluded)
    if len(hop.askers):
        first, last = hop.askers[row].first_excluded, hop.askers[row].last_excluded
    low, high = excluded_in(hop.excluded, first, last, start, stop)
    degree = stop - start - (high - low)
    k = min(degree, end - at if hop.fanout < 0 else min(end - at, hop.fanout))
    prob, ratio = k / degree, degree / k
    for slot in range(np.uint64(at), np.uint64(end)):
        if slot < np.uint64(at + k):
            out.targets[slot], out.probs[slot], out.degree_over_k[slot] = hop.first_target + row, prob, ratio
        else:
            out.arms[slot], out.targets[slot], out.probs[slot], out.degree_over_k[slot] = -1, -1, 1, 0
    return Span(start, stop, low, high, degree, k)


@inner
def take_all(span: Span, arms: Array, at: int) -> None:
    for i in range(span.k):
        arms[np.uint64(at + i)] = span.start + i


@inner
def skip_excluded(excluded: Array, span: Span, arms: Array, at: int) -> None:
    """Move the row's arms, which were drawn as if it lacked the excluded ones, to their real places."""
    if span.low < span.high:
        for slot in range(at, at + span.k):
            arms[slot] = past_excluded(excluded, span.low, span.high, arms[slot])


@inner
def prefetch_offsets(indptr: Array, hop: Rows, first: int, last: int) -> None:
    """Start the loads of `arm_range` for these rows."""
    if len(hop.stops) == 0:
        for row in range(first, min(last, len(hop.rows))):
            prefetch(indptr, hop.rows[row])
            prefetch(indptr, hop.rows[row] + 1)


@inner
def fetch_sources(indices: Array, out: Slots, first: int, last: int) -> None:
    take(indices, out.arms, first, last, -1, out.sources)
