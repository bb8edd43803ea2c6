"""`kernels.rng` in Numba."""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from thanos_gnn.kernels.numba_ops.lanes import Lanes, spread, typed
from thanos_gnn.kernels.numba_ops.launch import Array, inner, launch, share, threaded
from thanos_gnn.kernels.rng import GOLDEN, MULTIPLIERS, TICKET_MULTIPLIERS
from thanos_gnn.kernels.types import BLOCK

_GOLDEN, _FIRST, _SECOND = map(np.uint64, (GOLDEN, *MULTIPLIERS))


@inner
def fold(key: Any, counter: int) -> np.uint64:
    z = np.uint64(key) + np.uint64(counter + 1) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@inner
def hop_key(state: int, depth: int) -> np.uint64:
    return fold(fold(state, 0), depth)


@inner
def uniform(key: np.uint64, slot: int) -> np.float64:
    return np.int64(fold(key, slot) >> np.uint64(11)) * 2.0**-53


@intrinsic
def ticket_number(_: Any, key: Any, tickets: Any) -> Any:
    """For one ticket, or a vector of them. Numba would widen each step to 64 bits."""
    many, word = isinstance(tickets, Lanes), ir.IntType(32)

    def emit(builder: Any, key: Any, z: Any) -> Any:
        def each(value: Any) -> Any:
            return spread(builder, value) if many else value

        def mixed(z: Any, shift: int) -> Any:
            return builder.xor(z, builder.lshr(z, each(word(shift))))

        first, second, third = (each(word(multiplier)) for multiplier in TICKET_MULTIPLIERS)
        low, high = (each(builder.trunc(builder.lshr(key, key.type(shift)), word)) for shift in (0, 32))
        z = builder.trunc(z, ir.VectorType(word, BLOCK) if many else word)
        z = builder.mul(builder.xor(mixed(z, 16), low), first)
        z = builder.mul(builder.add(mixed(z, 15), high), second)
        return builder.mul(mixed(z, 15), third)

    return typed((Lanes(types.uint32) if many else types.uint32)(types.uint64, tickets))(emit)


@threaded
def _uniforms(part: int, parts: int, states: Array, out: Array) -> None:
    first, last = share(part, parts, out.shape[1])
    for i in range(len(states)):
        key = fold(hop_key(states[i], 0), 0)
        for slot in range(first, last):
            out[i, slot] = uniform(key, slot)


def uniforms(states: Tensor, count: int) -> Tensor:
    out = np.empty((states.shape[0], count))
    launch(_uniforms, out.size, states.numpy(), out)
    return torch.from_numpy(out.ravel())
