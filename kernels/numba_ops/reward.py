"""The Thanos reward of each drawn edge."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.backend import BLOCK
from thanos_gnn.kernels.numba_ops.lanes import first_lanes, load, prefetch, total
from thanos_gnn.kernels.numba_ops.launch import Array, inner, launch, share, threaded

_LINES = 128
"""Cache lines between starting a load and using it."""


@inner
def _messages(h: Array, source: int, first: int, weight: float) -> tuple[Any, Any, Any, Any]:
    """Four vectors of z from feature `first`, with zeros past the last. An empty one touches no new line."""
    at, left = source * h.shape[1] + first, h.shape[1] - first
    return (
        load(h, at, first_lanes(left), 0) * weight,
        load(h, at + BLOCK * (left > BLOCK), first_lanes(left - BLOCK), 0) * weight,
        load(h, at + 2 * BLOCK * (left > 2 * BLOCK), first_lanes(left - 2 * BLOCK), 0) * weight,
        load(h, at + 3 * BLOCK * (left > 3 * BLOCK), first_lanes(left - 3 * BLOCK), 0) * weight,
    )


@inner
def _reward_row(h: Array, sources: Array, weights: Array, normalized: bool, rewards: Array) -> None:
    """The arrays after `h` are the row's own, and `weights` may be empty. The mean stays in registers."""
    zeros, count, length = load(h, 0, 0, 0), 0, np.float32(0)
    for edge in range(len(sources)):
        rewards[edge], count = 0, count + (sources[edge] >= 0)
    twice = np.float32(2) / np.float32(max(count, 1))
    for first in range(0, h.shape[1], 4 * BLOCK):
        a = b = c = d = zeros
        for edge in range(len(sources)):
            if sources[edge] >= 0:
                z = _messages(h, sources[edge], first, weights[edge] if len(weights) else np.float32(1))
                a, b, c, d = a + z[0], b + z[1], c + z[2], d + z[3]
        a, b, c, d = a * twice, b * twice, c * twice, d * twice
        length += total((a * a + b * b + (c * c + d * d)) * 0.25)
        for edge in range(len(sources)):
            if sources[edge] >= 0:
                z = _messages(h, sources[edge], first, weights[edge] if len(weights) else np.float32(1))
                rewards[edge] += total(z[0] * (a - z[0]) + z[1] * (b - z[1]) + (z[2] * (c - z[2]) + z[3] * (d - z[3])))
    for edge in range(len(sources)):
        reward, finite = max(rewards[edge], np.float32(0)), np.isfinite(rewards[edge])
        if normalized:
            reward = min(reward / length, np.float32(1)) if length > 0 else np.float32(0)
            finite &= np.isfinite(length) | (sources[edge] < 0)
        rewards[edge] = reward if finite else np.nan


@threaded
def _reward(
    part: int, parts: int, normalized: bool, h: Array, rowptr: Array, sources: Array, weights: Array, rewards: Array
) -> None:
    first, last = share(part, parts, len(rowptr) - 1)
    width, loaded = h.shape[1], rowptr[first]
    ahead = _LINES // (width // BLOCK + 1)
    for row in range(first, last):
        own = slice(rowptr[row], rowptr[row + 1])
        for source in sources[loaded : own.stop + ahead]:
            for line in range(min(width // BLOCK + 2, _LINES)):
                prefetch(h, source * width + line * BLOCK)
        loaded = own.stop + ahead
        _reward_row(h, sources[own], weights[own], normalized, rewards[own])


def thanos_reward(h: Tensor, rowptr: Tensor, sources: Tensor, edge_weight: Tensor | None, normalized: bool) -> Tensor:
    rewards = np.empty(sources.shape[0], np.float32)
    weights = rewards[:0] if edge_weight is None else edge_weight.numpy()
    arrays = map(Tensor.numpy, (h, rowptr, sources))
    launch(_reward, len(rewards) * h.shape[1] // 2, normalized, *arrays, weights, rewards)
    return torch.from_numpy(rewards)
