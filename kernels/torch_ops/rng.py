"""`kernels/rng.py` on int64 tensors, whose sums and products wrap as those of uint64 do."""

import torch
from torch import Tensor

from thanos_gnn.kernels.rng import GOLDEN, MULTIPLIERS, TICKET_MULTIPLIERS
from thanos_gnn.kernels.torch_ops.rows import arange, chunks
from thanos_gnn.kernels.types import Hop


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


_GOLDEN, _FIRST, _SECOND = map(_signed, (GOLDEN, *MULTIPLIERS))
_HALF = 2**32 - 1


def fold(key: Tensor, counter: Tensor | int) -> Tensor:
    z = key + ((counter + 1) * _GOLDEN if isinstance(counter, Tensor) else _signed((counter + 1) * GOLDEN))
    z = (z ^ _shift(z, 30)) * _FIRST
    z = (z ^ _shift(z, 27)) * _SECOND
    return z ^ _shift(z, 31)


def hop_key(stream: Tensor, depth: int) -> Tensor:
    return fold(fold(stream, 0), depth)


def row_key(stream: Tensor, depth: int, row: Tensor | int) -> Tensor:
    return fold(hop_key(stream, depth), row)


def keys_of(hop: Hop, stream: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's `hop_key`, and the position that is folded into that for its `row_key`."""
    if hop.askers is None:
        return hop_key(stream, hop.depth).expand(len(hop.rows)), arange(hop.rows)
    return hop_key(hop.askers.streams, hop.depth), hop.askers.positions


def uniform(key: Tensor, slot: Tensor) -> Tensor:
    return _shift(fold(key, slot), 11).double() * 2.0**-53


def ticket_number(key: Tensor, ticket: Tensor) -> Tensor:
    z = ((ticket ^ (ticket >> 16) ^ key) * TICKET_MULTIPLIERS[0]) & _HALF
    z = (((z ^ (z >> 15)) + (key >> 32)) * TICKET_MULTIPLIERS[1]) & _HALF
    return ((z ^ (z >> 15)) * TICKET_MULTIPLIERS[2]) & _HALF


def uniforms(states: Tensor, count: int) -> Tensor:
    keys, slots = row_key(states, 0, 0)[:, None], torch.arange(count, device=states.device)
    numbers = states.new_empty(len(states), count, dtype=torch.float64)
    for part in chunks(count, 4 * len(states), states.device):
        numbers[:, part] = uniform(keys, slots[part])
    return numbers.flatten()


def _shift(z: Tensor, bits: int) -> Tensor:
    """A right shift that brings in zeros."""
    return (z >> bits) & (2 ** (64 - bits) - 1)
