"""Block summaries: each block's largest log-weight, and its sum of weights relative to that."""

import numpy as np
from torch import Tensor

from thanos_gnn.kernels.numba_ops.lanes import exp, first_lanes, largest, load, total
from thanos_gnn.kernels.numba_ops.launch import Array, inner, launch, share, threaded
from thanos_gnn.kernels.types import BLOCK, Weights

NO_WEIGHT = np.float32(-3e38)
"""Stands in for -inf, whose difference from itself is NaN."""


@inner
def first_summary(start: int, node: int) -> int:
    return start // BLOCK + node


@inner
def block_summary(log_weights: Array, start: int, bits: int) -> tuple[np.float32, np.float32]:
    """The summary of the arms in `bits` of the block at `start`; `NO_WEIGHT` and 0 if there are none."""
    block = load(log_weights, start, bits, -np.inf)
    top = max(largest(block), NO_WEIGHT)
    return top, total(exp(block - top))


@threaded
def _summarize(part: int, parts: int, indptr: Array, log_weights: Array, summaries: Array) -> None:
    first, last = share(part, parts, len(indptr) - 1)
    for node in range(first, last):
        start, end = indptr[node], indptr[node + 1]
        for block in range((end - start + BLOCK - 1) // BLOCK):
            at, slot = start + block * BLOCK, first_summary(start, node) + block
            summaries[slot, 0], summaries[slot, 1] = block_summary(log_weights, at, first_lanes(end - at))


def summarize(indptr: Tensor, weights: Weights) -> None:
    log_weights = weights.log_weights.numpy()
    launch(_summarize, len(log_weights), indptr.numpy(), log_weights, weights.summaries.numpy())
