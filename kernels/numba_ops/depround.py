"""DepRound by a tournament in each tile of a row."""

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.numba_ops.launch import Array, allocating, inner, launch, share
from thanos_gnn.kernels.types import PAIRING_TILE


@inner
def _pair(i: int, p_i: float, j: int, p_j: float, number: float, chosen: Array) -> tuple[int, float]:
    """Settle one of two arms in `chosen`; return the other and its new probability."""
    both = p_i + p_j
    one = both >= 1
    keep_i = ((number * ((1 - p_i) + (1 - p_j)) >= 1 - p_j) & one) | ((number * both < p_i) & (not one))
    survivor = j + (i - j) * keep_i  # arithmetic, since a branch here is a coin flip to the predictor
    chosen[i + j - survivor] = one
    return survivor, both - one


@allocating
def _round(part: int, parts: int, probs: Array, indptr: Array, uniforms: Array, chosen: Array) -> None:
    arms, values = np.empty(PAIRING_TILE, np.int64), np.empty(PAIRING_TILE)
    first, last = share(part, parts, len(indptr) - 1)
    for row in range(first, last):
        start, end = indptr[row], indptr[row + 1]
        carried, value = start, 0.0
        for tile in range(start, end, PAIRING_TILE):
            size = min(PAIRING_TILE, end - tile)
            for i in range(size):
                arms[i], values[i] = tile + i, probs[tile + i]
            gap = 1
            while gap < size:
                for j in range(gap, size, 2 * gap):
                    i = j - gap
                    arms[i], values[i] = _pair(arms[i], values[i], arms[j], values[j], uniforms[tile + j], chosen)
                gap *= 2
            if tile == start:
                carried, value = arms[0], values[0]
            else:
                carried, value = _pair(carried, value, arms[0], values[0], uniforms[tile], chosen)
        if end > start:
            chosen[carried] = value > 0.5


def depround(probs: Tensor, indptr: Tensor, uniforms: Tensor) -> Tensor:
    chosen = np.empty(len(probs), np.bool_)
    launch(_round, 5 * len(chosen), probs.numpy(), indptr.numpy(), uniforms.numpy(), chosen)
    return torch.from_numpy(chosen)
