"""A hash table that finds where each key first appears, whatever the order in which programs run.

An entry is an int64 with the key above `shift` bits of position. A claim takes the minimum with its slot and
carries the larger of the two on to the next slot, until that slot was empty or held the same key. A slot only ever
falls, so a claim passes only slots that will never hold its key, and all claims of one key meet. No claim
waits for another.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.rng import GOLDEN
from thanos_gnn.kernels.triton_ops.rows import anywhere

EMPTY = tl.constexpr(2**63 - 1)


class Table(NamedTuple):
    entries: tl.tensor
    size: tl.tensor
    shift: tl.tensor
    direct: tl.tensor
    """Whether it has a slot for every key, so that no claim goes further. If not, it is at most a third full."""


@triton.jit
def _home(table: Table, key: tl.tensor) -> tl.tensor:
    hashed = ((key.to(tl.uint64) * GOLDEN) >> 32) * table.size.to(tl.uint64) >> 32
    return tl.where(table.direct != 0, key, hashed.to(tl.int64))


@triton.jit
def _after(slot: tl.tensor, size: tl.tensor) -> tl.tensor:
    return tl.where(slot + 1 < size, slot + 1, 0)


@triton.jit
def claim(table: Table, key: tl.tensor, position: tl.tensor, live: tl.tensor) -> None:
    entries, size, shift, direct = table
    entry, slot = (key << shift) | position, _home(table, key)
    old = tl.atomic_min(entries + slot, entry, live, sem="relaxed")
    if direct == 0:
        live &= (old != EMPTY) & (old >> shift != key)
        while anywhere(live):
            entry, slot = tl.maximum(old, entry), _after(slot, size)
            old = tl.atomic_min(entries + slot, entry, live, sem="relaxed")
            live &= (old != EMPTY) & (old >> shift != entry >> shift)


@triton.jit
def first_claim(table: Table, key: tl.tensor, live: tl.tensor) -> tl.tensor:
    """The least position that an earlier launch claimed for each `live` key, which must have one; else -1."""
    entries, size, shift, direct = table
    slot = _home(table, key)
    entry = tl.load(entries + slot, live, 0)
    if direct == 0:
        passing = live & (entry >> shift < key)
        while anywhere(passing):
            slot = _after(slot, size)
            entry = tl.load(entries + slot, passing, entry)
            passing &= entry >> shift < key
    return tl.where(live, (entry - (key << shift)).to(tl.int32), -1)
