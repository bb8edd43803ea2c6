"""Floyd's algorithm and the strata have one form: a slot takes its first choice unless an earlier slot has it.

A thread holds one slot. Choices are counted from the row's first arm.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.rng import uniform
from thanos_gnn.kernels.triton_ops.rows import anywhere
from thanos_gnn.kernels.triton_ops.warp import WARP, held_by
from thanos_gnn.kernels.types import Drawn


@triton.jit
def floyd(key: tl.tensor, degree: tl.tensor, k: tl.tensor, slot: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The two choices of each slot in `reference.draw_uniform`."""
    second = degree - k + slot
    return (uniform(key, slot) * (second + 1)).to(tl.int32), second


@triton.jit
def collides(known: tl.tensor, first: tl.tensor, second: tl.tensor, leader: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Which slots take their second choice, where a row has `width` threads. Those that are `known` to do so, do."""
    earlier = 0
    while earlier < width - 1:
        pick = held_by(tl.minimum(leader + earlier, WARP - 1), tl.where(known, second, first))
        known |= (tl.arange(0, WARP) > leader + earlier) & (pick == first)
        earlier += 1
    return known


@triton.jit
def note_many(drawn: Drawn, first_slot: tl.tensor, key: tl.tensor, degree: tl.tensor, k: tl.tensor) -> None:
    """Floyd's algorithm in linear time, for one row that has the whole warp. It notes the picks in the row's `arms`.

    The picks so far are chained by their remainder. The chains borrow its `sources` and `targets`.
    """
    picks, heads, links = drawn.arms + first_slot, drawn.sources + first_slot, drawn.targets + first_slot
    count = tl.max(k)
    at = 0
    while at < count:
        slot = at + tl.arange(0, WARP)
        tl.store(heads + slot, -1, slot < k)
        at += WARP
    at = 0
    while at < count:
        tl.debug_barrier()  # other threads wrote the chains
        slot = at + tl.arange(0, WARP)
        first, second = floyd(key, degree, k, slot)
        link = tl.load(heads + first % k, slot < k, -1, volatile=True).to(tl.int32)
        taken = slot < 0
        while anywhere(link >= 0):
            taken |= tl.load(picks + link, link >= 0, -1) == first
            link = tl.load(links + link, link >= 0, -1).to(tl.int32)
        pick = tl.where(collides(taken, first, second, 0 * slot, WARP), second, first)
        tl.debug_barrier()  # all have walked the chains before any changes them
        tl.store(picks + slot, pick, slot < k)
        tl.store(links + slot, tl.atomic_xchg(heads + pick % k, slot.to(tl.int64), slot < k, sem="relaxed"), slot < k)
        at += WARP
