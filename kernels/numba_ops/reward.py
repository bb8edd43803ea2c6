"""The Thanos reward of each drawn edge."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from thanos_gnn.kernels.numba_ops.launch import Array, allocating, launch, share, summing, threaded


@summing
def _reward_row(
    h: Array, sources: Array, weights: Array, edges: range, normalized: bool, mean: Array, rewards: Array
) -> None:
    mean[:] = 0
    count = 0
    for edge in edges:
        if sources[edge] >= 0:
            message, weight, count = h[sources[edge]], weights[edge], count + 1
            for f in range(len(mean)):
                mean[f] += weight * message[f]
    length, twice = np.float32(0), np.float32(2 / count)
    for f in range(len(mean)):
        length += mean[f] * mean[f]
    length /= np.float32(count * count)
    for edge in edges:
        reward = np.float32(0)
        if sources[edge] >= 0:
            message, weight = h[sources[edge]], weights[edge]
            for f in range(len(mean)):
                z = weight * message[f]
                reward += z * (twice * mean[f] - z)
            if not np.isfinite(reward) or (normalized and not np.isfinite(length)):
                reward = np.float32(np.nan)
            elif reward <= 0 or (normalized and length == 0):
                reward = np.float32(0)
            elif normalized:
                reward = min(reward / length, np.float32(1))
        rewards[edge] = reward


@allocating
def _reward_part(part: int, parts: int, normalized: bool, *args: Array) -> None:
    h, rowptr, sources, weights, rewards = args
    mean = np.empty(h.shape[1], np.float32)
    first, last = share(part, parts, len(rowptr) - 1)
    for row in range(first, last):
        _reward_row(h, sources, weights, range(rowptr[row], rowptr[row + 1]), normalized, mean, rewards)


@threaded
def _reward(parts: int, *args: Array) -> None:
    if parts == 1:
        _reward_part(0, 1, *args)
    else:
        for part in prange(parts):
            _reward_part(np.int64(part), parts, *args)


def thanos_reward(h: Tensor, rowptr: Tensor, sources: Tensor, edge_weight: Tensor | None, normalized: bool) -> Tensor:
    rewards = np.empty(sources.shape[0], np.float32)
    weights = np.ones_like(rewards) if edge_weight is None else edge_weight.numpy()
    arrays = map(Tensor.numpy, (h, rowptr, sources))
    launch(_reward, len(rewards) * h.shape[1] // 2, normalized, *arrays, weights, rewards)
    return torch.from_numpy(rewards)
