"""Floyd's algorithm and the strata have one form: a slot takes its first choice unless an earlier slot has it.

Choices are [SLOTS, ROWS], and are counted from the row's first arm.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.rng import uniform
from thanos_gnn.kernels.triton_ops.rows import anywhere

FEW = tl.constexpr(64)
"""The most picks of a fresh row that are compared with each other one by one."""


@triton.jit
def floyd(key: tl.tensor, degree: tl.tensor, k: tl.tensor, slot: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The two choices of each slot in `reference.draw_uniform`."""
    second = degree - k + slot
    return (uniform(key, slot) * (second + 1)).to(tl.int32), second


@triton.jit
def seen_before(picks: tl.tuple, first: tl.tensor, done: tl.tensor, at: tl.tensor, drawing: tl.tensor) -> tl.tensor:
    """Which `first` choices the slots from `done` to `at` of the `drawing` rows have taken.

    `picks` is where each row's slots hold their arms, and the arm that choices are counted from.
    """
    lane = tl.arange(0, first.shape[0])[:, None]
    hits = tl.full(first.shape, 0, tl.int32)
    while done < at:
        earlier = tl.load(picks[0] + done + lane, drawing, 0)
        hits += tl.sum(((earlier - picks[1]).to(tl.int32)[:, None, :] == first).to(tl.int32), 0)
        done += first.shape[0]
    return hits


@triton.jit
def falls_back(hits: tl.tensor, first: tl.tensor, second: tl.tensor, live: tl.tensor) -> tl.tensor:
    """Which slots of a tile take their second choice. `hits` marks the first choices that earlier tiles took."""
    # Slot i is right after i rounds at the latest, and nearly always after one.
    lane = tl.arange(0, first.shape[0])
    before = lane[:, None, None] < lane[None, :, None]
    taken = live & (hits > 0)
    changed = tl.full([], 1, tl.int1)
    while changed:
        pick = tl.where(live, tl.where(taken, second, first), -1)
        clashes = tl.sum((before & (pick[:, None, :] == first)).to(tl.int32), 0)
        now = live & (hits + clashes > 0)
        changed = anywhere(now != taken)
        taken = now
    return taken


@triton.jit
def note_many(slots: tl.tuple, key: tl.tensor, degree: tl.tensor, k: tl.tensor, SLOTS: tl.constexpr) -> None:
    """Floyd's algorithm in linear time, for the rows whose `k` is not 0. It leaves their picks in `slots[0]`.

    The picks so far are chained by their remainder. The chains lie in the row's other two outputs.
    """
    picks, heads, links = slots
    longest = tl.max(k)
    at = 0
    while at < longest:
        slot = at + tl.arange(0, SLOTS)[:, None]
        tl.store(heads + slot, -1, slot < k)
        at += SLOTS
    at = 0
    while at < longest:
        tl.debug_barrier()  # other threads wrote the chains
        slot = at + tl.arange(0, SLOTS)[:, None]
        first, second = floyd(key, degree, k, slot)
        link = tl.load(heads + first % tl.maximum(k, 1), slot < k, -1, volatile=True)
        hits = tl.full(first.shape, 0, tl.int32)
        while anywhere(link >= 0):
            hits += ((link >= 0) & (tl.load(picks + link, link >= 0, 0) == first)).to(tl.int32)
            link = tl.load(links + link, link >= 0, -1)
        pick = tl.where(falls_back(hits, first, second, slot < k), second, first)
        tl.debug_barrier()  # all have walked the chains before any changes them
        tl.store(picks + slot, pick, slot < k)
        own = (slot + 0 * pick).to(tl.int64)
        tl.store(links + slot, tl.atomic_xchg(heads + pick % tl.maximum(k, 1), own, slot < k, sem="relaxed"), slot < k)
        at += SLOTS
    tl.debug_barrier()
