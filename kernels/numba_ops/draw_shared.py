"""`reference.draw_shared`. It reads every ticket of a row, so it does little more than hash each.

A limit is guessed that a few more than k numbers will be under. Only those *candidates* are looked at again.
"""

import math

import numpy as np

from thanos_gnn.kernels.backend import BLOCK
from thanos_gnn.kernels.numba_ops.hop import (
    Rows,
    Slots,
    Span,
    arm_range,
    fetch_sources,
    open_slots,
    prefetch_offsets,
    skip_holes,
    take_all,
)
from thanos_gnn.kernels.numba_ops.lanes import count_bits, first_lanes, load, prefetch, store
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, inner, share
from thanos_gnn.kernels.numba_ops.rng import hop_key, ticket_number

_ROWS = 32
"""Rows whose offsets are loaded together."""
_AHEAD, _REACH = 4, 512
"""Rows between starting to load tickets and using them, and how many of a row's are loaded so."""
_LARGEST = 2**32 - 1
_SET_BITS = np.array([sorted(range(8), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.uint32)
"""The positions of each byte's bits, the set ones first."""


@inner
def _list_candidates(tickets: Array, span: Span, key: np.uint64, limit: int, places: Array) -> int:
    """Write where in the span the numbers are at most `limit`, and return how many are. No branch depends on one."""
    count, length = 0, span.stop - span.start
    for at in range(0, length, BLOCK):
        inside = first_lanes(length - at)
        passed = inside & ~(ticket_number(key, load(tickets, span.start + at, inside, 0)) > limit)
        for half in range(0, BLOCK, 8):
            byte = passed >> half & 255
            store(places, count, 255, load(_SET_BITS, 8 * byte, 255, 0) + (at + half))
            count += count_bits(byte)
    return count


@inner
def _drop_excluded(excluded: Array, span: Span, places: Array, count: int) -> int:
    kept, hole = 0, span.low
    for i in range(count):
        while hole < span.high - 1 and excluded[hole] < span.start + places[i]:
            hole += 1
        places[kept] = places[i]
        kept += excluded[hole] != span.start + places[i]
    return kept


@inner
def _limit_for(k: int, numbers: Array, count: int, limit: int) -> int:
    """One that just k of the first `count` numbers are within, by bisection. All are within `limit`, and none tie."""
    low, high, within = 0, limit, count
    while within != k:
        limit, within = (low + high) >> 1, 0
        for at in range(0, count, BLOCK):
            inside = first_lanes(count - at)
            within += count_bits(inside & ~(load(numbers, at, inside, 0) > limit))
        if low >= high:  # tickets that repeat, against the contract
            break
        low, high = (limit + 1, high) if within < k else (low, limit)
    return limit


@inner
def _pick(tickets: Array, excluded: Array, span: Span, key: np.uint64, scratch: Array, arms: Array, at: int) -> None:
    places, numbers = scratch[0], scratch[1]
    # About one row in a hundred has too few candidates at first.
    limit, count = int((span.k + 2 * math.sqrt(span.k) + 2) / span.degree * 2.0**31) + 1, 0
    while count < span.k:
        limit = min(2 * limit, _LARGEST)
        count = _list_candidates(tickets, span, key, limit, places)
        if span.low < span.high:
            count = _drop_excluded(excluded, span, places, count)
    for i in range(np.uint64(count)):
        numbers[i] = ticket_number(key, tickets[np.uint64(span.start + places[i])])
    limit, i, end = _limit_for(span.k, numbers, count, limit), 0, at + span.k
    while at < end:
        arms[np.uint64(at)] = span.start + places[np.uint64(i)]
        at += numbers[np.uint64(i)] <= limit
        i += 1


@allocating
def draw_shared(part: int, parts: int, law: tuple[Array, Array, Array], state: int, hop: Rows, out: Slots) -> None:
    indptr, indices, tickets = law
    begin, end = share(part, parts, len(hop.rows))
    key, scratch = hop_key(state, hop.depth), np.empty((2, 0), np.uint32)
    for first in range(begin, end, _ROWS):
        last, longest = min(first + _ROWS, end), 0
        prefetch_offsets(indptr, hop.rows, last + _AHEAD, last + _AHEAD + _ROWS)
        for row in range(first, last):
            start, stop = arm_range(indptr, hop, row)
            longest = max(longest, stop - start)
        if longest + BLOCK > scratch.shape[1]:
            scratch = np.empty((2, 2 * longest + BLOCK), np.uint32)
        for row in range(first, last):
            start, stop = arm_range(indptr, hop, min(row + _AHEAD, end - 1))
            for arm in range(start, min(stop + BLOCK - 1, start + _REACH), BLOCK):
                prefetch(tickets, arm)
            at, span = hop.rowptr[row], open_slots(indptr, hop, row, out)
            if span.k == span.degree:
                take_all(span, out.arms, at)
                skip_holes(hop.excluded, span, out.arms, at)
            elif span.k:
                _pick(tickets, hop.excluded, span, key, scratch, out.arms, at)
        fetch_sources(indices, out, hop.rowptr[first], hop.rowptr[last])
