"""`reference.draw_shared`. It reads every ticket of a row, so it does little more than hash each.

A limit is guessed that a few more than k numbers will be under. Only those *candidates* are looked at again.
"""

import math
from typing import Any

import numpy as np

from thanos_gnn.kernels.numba_ops.hop import (
    Rows,
    Slots,
    Span,
    arm_range,
    fetch_sources,
    keys_of,
    open_slots,
    prefetch_offsets,
    skip_excluded,
    take_all,
)
from thanos_gnn.kernels.numba_ops.lanes import (
    ALL_LANES,
    count_bits,
    first_lanes,
    load,
    lowest_bit,
    ones_above,
    prefetch,
    store,
)
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, fill, inner, share
from thanos_gnn.kernels.numba_ops.rng import hop_key, ticket_number
from thanos_gnn.kernels.types import BLOCK

_ROWS = 128
"""Rows whose cache lines are listed at once."""
_AHEAD = 24
"""Cache lines between starting a load and using it."""
_FEW = 64
"""The most candidates that are compared with each other."""
_LARGEST = 2**32 - 1
_SET_BITS = np.array([sorted(range(8), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.uint32)
"""The positions of each byte's bits, the set ones first."""


@inner
def _list_lines(indptr: Array, hop: Rows, first: int, last: int, lines: Array, line_starts: Array) -> None:
    """An arm on each cache line that these rows will hash, and where in that list each row's begin."""
    count = 0
    for row in range(first, last):
        start, stop = arm_range(indptr, hop, row)
        line_starts[row - first] = count
        if start < stop:
            for arm in range(start, stop + BLOCK, BLOCK):
                lines[np.uint64(count)] = min(arm, stop - 1)
                count += 1
    fill(lines, count, count + _AHEAD + 1, 0)


@inner
def _list_candidates(tickets: Array, span: Span, key: np.uint64, limit: int, coming: Array, places: Array) -> int:
    """Write where in the span the numbers are at most `limit`, and return how many are. No branch depends on one.

    Each turn starts one of the `coming` loads, so that memory and arithmetic keep pace.
    """
    count, length = 0, span.stop - span.start
    for at in range(0, length, BLOCK):
        prefetch(tickets, coming[np.uint64(at) // np.uint64(BLOCK) + np.uint64(1)])
        inside, arm = first_lanes(length - at), span.start + at
        block = load(tickets, arm, ALL_LANES, 0) if arm + BLOCK <= len(tickets) else load(tickets, arm, inside, 0)
        passed = inside & ~(ticket_number(key, block) > limit)
        for half in range(0, BLOCK, 8):
            byte = passed >> half & 255
            store(places, count, 255, load(_SET_BITS, 8 * byte, 255, 0) + (at + half))
            count += count_bits(byte)
    return count


@inner
def _drop_excluded(excluded: Array, span: Span, places: Array, count: int) -> int:
    kept, at = 0, span.low
    for i in range(count):
        while at < span.high - 1 and excluded[at] < span.start + places[i]:
            at += 1
        places[kept] = places[i]
        kept += excluded[at] != span.start + places[i]
    return kept


@inner
def _limit_for(k: int, numbers: Array, count: int, limit: int) -> int:
    """One that just k of the first `count` numbers are within, by bisection. All are within `limit`, and none tie."""
    low, high, within = 0, limit, count
    while within != k:
        limit, within = (low + high) >> 1, 0
        for at in range(0, count, BLOCK):
            within += count_bits(first_lanes(count - at) & ~(load(numbers, at, ALL_LANES, 0) > limit))
        if low >= high:  # tickets that repeat, against the contract
            break
        low, high = (limit + 1, high) if within < k else (low, limit)
    return limit


@inner
def _ranks(block: Any, numbers: Array, count: int) -> Any:
    """For each lane, how many of the first `count` numbers are below it."""
    ranks = block * 0
    for i in range(np.uint64(count)):
        ranks = ranks + ones_above(block, numbers[i])
    return ranks


@inner
def _pick(
    tickets: Array, excluded: Array, span: Span, key: np.uint64, coming: Array, scratch: Array, arms: Array, at: int
) -> None:
    places, numbers = scratch[0], scratch[1]
    # About one row in fifty has too few candidates at first.
    limit, count = int((span.k + 1.75 * math.sqrt(span.k) + 1.5) / span.degree * 2.0**31) + 1, 0
    while count < span.k:
        limit = min(2 * limit, _LARGEST)
        count = _list_candidates(tickets, span, key, limit, coming, places)
        if span.low < span.high:
            count = _drop_excluded(excluded, span, places, count)
    for i in range(np.uint64(count)):
        numbers[i] = tickets[np.uint64(span.start + places[i])]
    for first in range(0, count, BLOCK):
        store(numbers, first, ALL_LANES, ticket_number(key, load(numbers, first, ALL_LANES, 0)))
    if count > _FEW:
        limit = _limit_for(span.k, numbers, count, limit)
    end = at + span.k
    for first in range(0, count, BLOCK):
        block = load(numbers, first, ALL_LANES, 0)
        losers = block > limit if count > _FEW else _ranks(block, numbers, count) >= span.k
        winners = first_lanes(count - first) & ~losers
        for _ in range(min(count_bits(winners), end - at)):
            arms[np.uint64(at)] = span.start + places[np.uint64(first + lowest_bit(winners))]
            at, winners = at + 1, winners & (winners - 1)


@allocating
def draw_shared(part: int, parts: int, inputs: tuple[Array, Array, Array], state: int, hop: Rows, out: Slots) -> None:
    indptr, indices, tickets = inputs
    begin, end = share(part, parts, len(hop.rows))
    key, scratch = hop_key(state, hop.depth), np.empty((2, 0), np.uint32)
    lines, line_starts = np.empty(0, np.int64), np.empty(_ROWS, np.int64)
    for first in range(begin, end, _ROWS):
        last, longest, most_lines = min(first + _ROWS, end), 0, _AHEAD + 1
        prefetch_offsets(indptr, hop, last, last + _ROWS)
        for row in range(first, last):
            start, stop = arm_range(indptr, hop, row)
            longest, most_lines = max(longest, stop - start), most_lines + (stop - start) // BLOCK + 2
            prefetch(tickets, start)  # to find the pages here, where those waits overlap
            prefetch(tickets, stop - 1)
        if longest + BLOCK > scratch.shape[1]:
            scratch = np.empty((2, 2 * longest + BLOCK), np.uint32)
        if most_lines > len(lines):
            lines = np.empty(2 * most_lines, np.int64)
        _list_lines(indptr, hop, first, last, lines, line_starts)
        started = 0
        for row in range(first, last):
            line = line_starts[row - first] + _AHEAD
            for i in range(started, line + 1):
                prefetch(tickets, lines[i])
            at, span = hop.rowptr[row], open_slots(indptr, hop, row, out)
            if span.k == span.degree:
                take_all(span, out.arms, at)
                skip_excluded(hop.excluded, span, out.arms, at)
            elif span.k:
                its_key, _ = keys_of(hop, key, row)
                _pick(tickets, hop.excluded, span, its_key, lines[line:], scratch, out.arms, at)
                line += (span.stop - span.start + BLOCK - 1) // BLOCK
            started = line + 1
        fetch_sources(indices, out, hop.rowptr[first], hop.rowptr[last])
