"""A hash table that finds where each key first appears, whatever the order in which programs run.

An entry is an int64 with the key above `shift` bits of position. A claim takes the minimum with its slot and
carries the larger of the two on to the next slot, until that slot was empty or held the same key. A slot only ever
falls, so a claim passes only slots that will never hold its key, and all claims of one key meet. No claim
waits for another. `table` is (entries, their number's logarithm, shift), and is at most half full.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.rng import GOLDEN
from thanos_gnn.kernels.triton_ops.rows import anywhere

EMPTY = tl.constexpr(2**63 - 1)


@triton.jit
def _home(key: tl.tensor, bits: tl.tensor) -> tl.tensor:
    return ((key.to(tl.uint64) * GOLDEN) >> (64 - bits).to(tl.uint64)).to(tl.int64)


@triton.jit
def _after(slot: tl.tensor, bits: tl.tensor) -> tl.tensor:
    return tl.where((slot + 1) >> bits == 0, slot + 1, 0)


@triton.jit
def claim(table: tl.tuple, key: tl.tensor, position: tl.tensor, live: tl.tensor) -> None:
    entries, bits, shift = table
    entry, slot = (key << shift) | position, _home(key, bits)
    while anywhere(live):
        old = tl.atomic_min(entries + slot, entry, live, sem="relaxed")
        live &= (old != EMPTY) & (old >> shift != entry >> shift)
        entry, slot = tl.maximum(old, entry), _after(slot, bits)


@triton.jit
def first_claim(table: tl.tuple, key: tl.tensor, live: tl.tensor) -> tl.tensor:
    """The least position claimed for each `live` key by an earlier launch, or -1."""
    entries, bits, shift = table
    position, slot = tl.full(key.shape, -1, tl.int64), _home(key, bits)
    while anywhere(live):
        entry = tl.load(entries + slot, live, EMPTY)
        found = live & (entry >> shift == key)
        position = tl.where(found, entry - (key << shift), position)
        live &= ~found & (entry != EMPTY)
        slot = _after(slot, bits)
    return position
