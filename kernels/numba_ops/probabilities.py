"""Exp3.M's capped probabilities for whole rows."""

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.numba_ops.lanes import (
    count_bits,
    exp,
    first_lanes,
    largest,
    load,
    narrow,
    store,
    total,
    where,
    widen,
)
from thanos_gnn.kernels.numba_ops.launch import Array, inner, launch, share, threaded
from thanos_gnn.kernels.numba_ops.summaries import NO_WEIGHT
from thanos_gnn.kernels.types import BLOCK


@inner
def _uncapped(log_weights: Array, probs: Array, at: int, end: int) -> tuple[int, np.float32]:
    """The bits of a block's arms whose probability so far is below 1, and their log-weights."""
    bits = first_lanes(end - at)
    bits &= ~(load(probs, at, bits, 0) >= 1)
    block = load(log_weights, at, bits, 0)
    return bits, where(bits, where(block > NO_WEIGHT, block, NO_WEIGHT), -np.inf)


@inner
def _cap_row(log_weights: Array, probs: Array, start: int, end: int, k: int, gamma: float) -> None:
    """Share out what the capped arms leave, and cap all that reach 1, until no more do."""
    floor = k * gamma / (end - start)
    probs[start:end] = 0
    capped = 0
    while capped < k:
        top, weight = NO_WEIGHT, 0.0
        for at in range(start, end, BLOCK):
            top = max(top, largest(_uncapped(log_weights, probs, at, end)[1]))
        for at in range(start, end, BLOCK):
            weight += total(exp(_uncapped(log_weights, probs, at, end)[1] - top))
        factor = max(k - capped - floor * (end - start - capped), 0.0) / weight
        before = capped
        for at in range(start, end, BLOCK):
            bits, block = _uncapped(log_weights, probs, at, end)
            shares = narrow(widen(exp(block - top)) * factor + floor)
            store(probs, at, bits, where(~(shares >= 1), shares, 1))
            capped += count_bits(bits & (shares >= 1))
        if capped == before:
            return


@threaded
def _cap(part: int, parts: int, log_weights: Array, indptr: Array, k: int, gamma: float, probs: Array) -> None:
    first, last = share(part, parts, len(indptr) - 1)
    for row in range(first, last):
        start, end = indptr[row], indptr[row + 1]
        if end - start <= k:
            probs[start:end] = 1
        else:
            _cap_row(log_weights, probs, start, end, k, gamma)
    if gamma == 0:
        for arm in range(indptr[first], indptr[last]):
            if log_weights[arm] == -np.inf:
                probs[arm] = 0


def exp3m_probabilities(log_weights: Tensor, indptr: Tensor, k: int, gamma: float) -> Tensor:
    probs = np.empty(len(log_weights), np.float32)
    launch(_cap, 3 * len(probs), log_weights.numpy(), indptr.numpy(), k, float(gamma), probs)
    return torch.from_numpy(probs)
