"""The Thanos reward of each drawn edge."""

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.numba_ops.lanes import ALL_LANES, first_lanes, load, prefetch, store, total
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, inner, launch, share
from thanos_gnn.kernels.types import BLOCK

_LINES = 64
"""Cache lines between starting a load and using it."""


@inner
def _add_message(h: Array, source: int, weight: float, coming: int, sums: Array) -> None:
    """Each turn also starts to load a line of the source that is `coming`, so that memory and arithmetic keep pace."""
    width = h.shape[1]
    whole = width // BLOCK * BLOCK
    for f in range(0, whole, BLOCK):
        prefetch(h, coming * width + f)
        store(sums, f, ALL_LANES, load(sums, f, ALL_LANES, 0) + load(h, source * width + f, ALL_LANES, 0) * weight)
    prefetch(h, coming * width + width - 1)
    if whole < width:
        prefetch(h, coming * width + whole)
        rest = load(h, source * width + whole, first_lanes(width - whole), 0)
        store(sums, whole, ALL_LANES, load(sums, whole, ALL_LANES, 0) + rest * weight)


@inner
def _gain(h: Array, source: int, weight: float, twice_mean: Array) -> np.float32:
    """z · (2 mean - z)."""
    width = h.shape[1]
    whole, products = width // BLOCK * BLOCK, load(h, 0, 0, 0)
    if whole < width:
        z = load(h, source * width + whole, first_lanes(width - whole), 0) * weight
        products = z * (load(twice_mean, whole, ALL_LANES, 0) - z)
    for f in range(0, whole, BLOCK):
        z = load(h, source * width + f, ALL_LANES, 0) * weight
        products = products + z * (load(twice_mean, f, ALL_LANES, 0) - z)
    return total(products)


@allocating
def _reward(
    part: int, parts: int, normalized: bool, h: Array, rowptr: Array, sources: Array, weights: Array, rewards: Array
) -> None:
    """`weights` may be empty."""
    first, last = share(part, parts, len(rowptr) - 1)
    zero, one, zeros = np.float32(0), np.float32(1), load(h, 0, 0, 0)
    sums = np.empty((h.shape[1] + BLOCK - 1) // BLOCK * BLOCK, np.float32)
    ahead = np.uint64(_LINES // (h.shape[1] // BLOCK + 1) + 1)
    for row in range(first, last):
        start, stop, count = np.uint64(rowptr[row]), np.uint64(rowptr[row + 1]), 0
        if start == stop:
            continue
        for f in range(0, len(sums), BLOCK):
            store(sums, f, ALL_LANES, zeros)
        for edge in range(start, stop):
            if sources[edge] >= 0:
                coming = sources[min(edge + ahead, np.uint64(len(sources) - 1))]
                _add_message(h, sources[edge], weights[edge] if len(weights) else one, coming, sums)
                count += 1
        twice, squares = np.float32(2) / np.float32(max(count, 1)), zeros
        for f in range(0, len(sums), BLOCK):
            twice_mean = load(sums, f, ALL_LANES, 0) * twice
            store(sums, f, ALL_LANES, twice_mean)
            squares = squares + twice_mean * twice_mean
        length = total(squares * 0.25)
        for edge in range(start, stop):
            if sources[edge] < 0:
                rewards[edge] = 0
                continue
            gain = _gain(h, sources[edge], weights[edge] if len(weights) else one, sums)
            reward, finite = max(gain, zero), abs(gain) < np.inf
            if normalized:
                reward = min(reward / length, one) if length > 0 else zero
                finite &= length < np.inf
            rewards[edge] = reward if finite else np.nan


def write_rewards(
    rewards: Array, h: Tensor, rowptr: Tensor, sources: Tensor, edge_weight: Tensor | None, normalized: bool
) -> None:
    weights = rewards[:0] if edge_weight is None else edge_weight.numpy()
    arrays = map(Tensor.numpy, (h, rowptr, sources))
    launch(_reward, len(rewards) * h.shape[1] // 2, normalized, *arrays, weights, rewards)


def thanos_reward(h: Tensor, rowptr: Tensor, sources: Tensor, edge_weight: Tensor | None, normalized: bool) -> Tensor:
    rewards = np.empty(sources.shape[0], np.float32)
    write_rewards(rewards, h, rowptr, sources, edge_weight, normalized)
    return torch.from_numpy(rewards)
