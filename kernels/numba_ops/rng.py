"""`kernels.rng` in Numba."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.numba_ops.launch import Array, inner, launch, share, threaded
from thanos_gnn.kernels.rng import GOLDEN, MULTIPLIERS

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


@threaded
def _uniforms(part: int, parts: int, stream: Array, out: Array) -> None:
    key = fold(hop_key(stream[0], 0), 0)
    first, last = share(part, parts, len(out))
    for slot in range(first, last):
        out[slot] = uniform(key, slot)


def uniforms(stream: Tensor, count: int) -> Tensor:
    out = np.empty(count)
    launch(_uniforms, count, stream.numpy(), out)
    return torch.from_numpy(out)
