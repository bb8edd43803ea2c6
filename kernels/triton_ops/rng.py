"""The generator of `kernels/rng.py`, on wrapping 64-bit integers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels import rng
from thanos_gnn.kernels.triton_ops.launch import cdiv, kernel, launch
from thanos_gnn.kernels.triton_ops.rows import program_items

GOLDEN = tl.constexpr(rng.GOLDEN)
FIRST_MULTIPLIER = tl.constexpr(rng.MULTIPLIERS[0])
SECOND_MULTIPLIER = tl.constexpr(rng.MULTIPLIERS[1])
TICKET_FIRST, TICKET_SECOND, TICKET_THIRD = map(tl.constexpr, rng.TICKET_MULTIPLIERS)


@triton.jit
def fold(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    z = key + (counter.to(tl.uint64) + 1) * GOLDEN
    z = (z ^ (z >> 30)) * FIRST_MULTIPLIER
    z = (z ^ (z >> 27)) * SECOND_MULTIPLIER
    return z ^ (z >> 31)


@triton.jit
def hop_key(state: tl.tensor, depth: tl.tensor) -> tl.tensor:
    return fold(fold(state.to(tl.uint64), tl.full([], 0, tl.int32)), depth)


@triton.jit
def uniform(key: tl.tensor, slot: tl.tensor) -> tl.tensor:
    return (fold(key, slot) >> 11).to(tl.float64) * 2.0**-53


@triton.jit
def ticket_number(key: tl.tensor, ticket: tl.tensor) -> tl.tensor:
    z = ticket.to(tl.uint32)
    z = (z ^ (z >> 16) ^ key.to(tl.uint32)) * TICKET_FIRST
    z = ((z ^ (z >> 15)) + (key >> 32).to(tl.uint32)) * TICKET_SECOND
    return (z ^ (z >> 15)) * TICKET_THIRD


@kernel()
def uniforms_kernel(out: tl.tensor, states: tl.tensor, count: tl.int64, SIZE: tl.constexpr) -> None:
    """A program writes SIZE of the `count` numbers of one state."""
    state, slot, zero = tl.program_id(1).to(tl.int64), program_items(SIZE), tl.full([], 0, tl.int32)
    key = fold(hop_key(tl.load(states + state), zero), zero)
    tl.store(out + state * count + slot, uniform(key, slot), slot < count)


def uniforms(states: Tensor, count: int) -> Tensor:
    out, size = states.new_empty(states.shape[0] * count, dtype=torch.float64), 512
    launch(uniforms_kernel, (cdiv(count, size), states.shape[0]), out, states, count, SIZE=size)
    return out
