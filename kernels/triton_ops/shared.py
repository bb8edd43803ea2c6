"""Shared draws (`reference.draw_shared`). The whole warp reads the tickets of one row after another."""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.eligible import Excluded, past_excluded
from thanos_gnn.kernels.triton_ops.rng import ticket_number
from thanos_gnn.kernels.triton_ops.warp import WARP, held_by, next_leader, scalar_of
from thanos_gnn.kernels.types import Drawn

TICKETS = tl.constexpr(256)
"""Read at a time. Few rows have more, and a hub waits for memory once a turn."""

LARGEST = tl.constexpr(2**32 - 1)
"""Stands for no number. A ticket that draws it is the last of its row, and a row that must choose never takes that."""


@triton.jit
def _smallest(
    tickets: tl.tensor, degree: tl.tensor, excluded: Excluded, key: tl.tensor, lowest: tl.tensor, count: tl.tensor
) -> tl.tuple:
    """The arms with the `count` smallest numbers from `lowest` up, one a thread, and the largest of those numbers.

    `tickets` are one row's, of which `degree` are eligible. The threads hold the best so far in ascending order.
    """
    thread, bar = tl.arange(0, WARP), tl.full([], LARGEST, tl.uint32)
    best, picks = tl.full([WARP], LARGEST, tl.uint32), 0 * thread
    at = 0
    while at < degree:
        arm = at + tl.arange(0, TICKETS)
        ticket = tl.load(tickets + (arm if excluded is None else past_excluded(excluded, arm)), arm < degree, 0)
        numbers = ticket_number(key, ticket)
        numbers = tl.where((arm < degree) & (numbers >= lowest), numbers, LARGEST)
        number = tl.min(numbers)
        while number < bar:
            pick, left = tl.max(tl.where(numbers == number, arm, 0)), tl.maximum(thread - 1, 0)
            shifts = held_by(left, best) > number
            picks = tl.where(best < number, picks, tl.where(shifts & (thread > 0), held_by(left, picks), pick))
            best = tl.where(best < number, best, tl.where(shifts & (thread > 0), held_by(left, best), number))
            numbers = tl.where(numbers == number, LARGEST, numbers)
            number, bar = tl.min(numbers), scalar_of(count - 1, best)
        at += TICKETS
    return picks, bar


@triton.jit
def _excluded_of(thread: tl.tensor, excluded: Excluded) -> Excluded:
    keys, first, size, origin = excluded
    return Excluded(keys, scalar_of(thread, first), scalar_of(thread, size), scalar_of(thread, origin))


@triton.jit
def note_shared(
    tickets: tl.tensor,
    start: tl.tensor,
    degree: tl.tensor,
    excluded: Excluded,
    k: tl.tensor,
    leader: tl.tensor,
    width: tl.tensor,
    key: tl.tensor,
    drawn: Drawn,
    first_slot: tl.tensor,
) -> None:
    """Note the picks of each row whose `k` is not 0 in its `arms`. Until they are sorted, they borrow its `sources`."""
    thread, turn = tl.arange(0, WARP), next_leader(leader, k > 0)
    while turn < WARP:
        its_tickets, its_degree = tickets + scalar_of(turn, start), scalar_of(turn, degree)
        its_excluded = None if excluded is None else _excluded_of(turn, excluded)
        its_key = key if key.numel == 1 else scalar_of(turn, key)
        wanted, lowest = scalar_of(turn, k), tl.full([], 0, tl.uint32)
        found = 0
        while found < wanted:
            count = tl.minimum(wanted - found, WARP)
            arms, largest = _smallest(its_tickets, its_degree, its_excluded, its_key, lowest, count)
            tl.store(drawn.sources + held_by(turn, first_slot) + found + thread, arms, thread < count)
            found, lowest = found + WARP, largest + 1
        turn = next_leader(leader, (k > 0) & (leader > turn))
    tl.debug_barrier()  # other threads found them

    longest = tl.max(k)
    at = 0
    while at < longest:
        slot = at + thread - leader
        arm = tl.load(drawn.sources + first_slot + slot, slot < k)
        rank, other = 0 * thread, 0
        while other < longest:
            rank += (tl.load(drawn.sources + first_slot + other, other < k, arm) < arm).to(tl.int32)
            other += 1
        tl.store(drawn.arms + first_slot + rank, arm, slot < k)
        at += width
