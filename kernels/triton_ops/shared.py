"""Shared draws (`reference.draw_shared`). The whole warp reads the tickets of one row after another."""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.eligible import past_holes
from thanos_gnn.kernels.triton_ops.rng import ticket_number
from thanos_gnn.kernels.triton_ops.warp import WARP, held_by, next_leader, scalar_of

TICKETS = tl.constexpr(256)
"""Read at a time. Few rows have more, and a hub waits for memory once a turn."""

LARGEST = tl.constexpr(2**32 - 1)
"""Stands for no number. A ticket that draws it is the last of its row, and a row that must choose never takes that."""


@triton.jit
def _smallest(row: tl.tuple, holes: tl.tuple, key: tl.tensor, lowest: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The arms with the `count` smallest numbers from `lowest` up, one a thread, and the largest of those numbers.

    `row` is its tickets and its number of eligible arms. The threads hold the best so far in ascending order.
    """
    tickets, degree = row
    thread, bar = tl.arange(0, WARP), tl.full([], LARGEST, tl.uint32)
    best, picks = tl.full([WARP], LARGEST, tl.uint32), 0 * thread
    at = 0
    while at < degree:
        arm = at + tl.arange(0, TICKETS)
        ticket = tl.load(tickets + (arm if holes is None else past_holes(holes, arm)), arm < degree, 0)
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
def note_shared(
    slots: tl.tuple, rows: tl.tuple, holes: tl.tuple, key: tl.tensor, k: tl.tensor, leader: tl.tensor, width: tl.tensor
) -> None:
    """Leave the picks of each row whose `k` is not 0 in its first output, by way of its second.

    `slots` is those two outputs and the row's first slot. `rows` is the tickets, its first arm and its eligible arms.
    """
    picks, unordered, first_slot = slots
    tickets, start, degree = rows
    thread, turn = tl.arange(0, WARP), next_leader(leader, k > 0)
    while turn < WARP:
        row = tickets + scalar_of(turn, start), scalar_of(turn, degree)
        if holes is not None:
            its_holes = holes[0], scalar_of(turn, holes[1]), scalar_of(turn, holes[2]), scalar_of(turn, holes[3])
        its_key = key if key.numel == 1 else scalar_of(turn, key)
        wanted, lowest = scalar_of(turn, k), tl.full([], 0, tl.uint32)
        found = 0
        while found < wanted:
            count = tl.minimum(wanted - found, WARP)
            arms, largest = _smallest(row, None if holes is None else its_holes, its_key, lowest, count)
            tl.store(unordered + held_by(turn, first_slot) + found + thread, arms, thread < count)
            found, lowest = found + WARP, largest + 1
        turn = next_leader(leader, (k > 0) & (leader > turn))
    tl.debug_barrier()  # other threads found them

    longest = tl.max(k)
    at = 0
    while at < longest:
        slot = at + thread - leader
        arm = tl.load(unordered + first_slot + slot, slot < k)
        rank, other = 0 * thread, 0
        while other < longest:
            rank += (tl.load(unordered + first_slot + other, other < k, arm) < arm).to(tl.int32)
            other += 1
        tl.store(picks + first_slot + rank, arm, slot < k)
        at += width
