"""Log-weight updates."""

import numpy as np
from numba import prange
from torch import Tensor

from thanos_gnn.kernels.backend import BLOCK, MAX_LOG_WEIGHT, Clock, Feedback, Weights
from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, inner, launch, share, threaded
from thanos_gnn.kernels.numba_ops.summaries import first_summary, refresh_block

_AHEAD = 4
"""Rows between starting a load and using it."""


@inner
def _add(log_weights: Array, arm: int, step: float) -> None:
    log_weights[arm] = min(max(log_weights[arm] + step, -MAX_LOG_WEIGHT), MAX_LOG_WEIGHT)


@inner
def _update_weights_part(part: int, parts: int, eta: float, *args: Array) -> None:
    log_weights, arms, rewards, probs, capped = args
    first, last = share(part, parts, len(arms))
    for i in range(first, last):
        if not capped[i] and probs[i] > 0 and np.isfinite(rewards[i]) and log_weights[arms[i]] > -np.inf:
            _add(log_weights, arms[i], eta * rewards[i] / probs[i])


@threaded
def _update_weights(parts: int, *args: Array) -> None:
    if parts == 1:
        _update_weights_part(0, 1, *args)
    else:
        for part in prange(parts):
            _update_weights_part(np.int64(part), parts, *args)


def update_weights(
    log_weights: Tensor, arms: Tensor, rewards: Tensor, probs: Tensor, capped: Tensor, eta: float
) -> None:
    arrays = map(Tensor.numpy, (log_weights, arms, rewards, probs, capped))
    launch(_update_weights, 10 * len(arms), float(eta), *arrays)


@inner
def _moves(reward: float, prob: float) -> bool:
    return (reward != 0) & (prob < 1) & (abs(reward) < np.inf)


@inner
def _clear_row(log_weights: Array, summaries: Array, node: int, start: int, end: int) -> None:
    log_weights[start:end] = 0
    for block in range((end - start + BLOCK - 1) // BLOCK):
        slot = first_summary(start, node) + block
        summaries[slot, 0], summaries[slot, 1] = 0, min(BLOCK, end - start - block * BLOCK)


@inner
def _update_policy_part(part: int, parts: int, eta: float, max_step: float, *args: Array) -> int:
    """Each turn starts the loads of one row, adds to an earlier one, and sums the blocks of a still earlier one.

    A vector load of a value that was just stored would stall until that store is complete.
    """
    indptr, log_weights, summaries, stamps, generation, rows, rowptr, arms, rewards, probs = args
    first, last = share(part, parts, len(rows))
    dropped = 0
    for turn in range(first, last + 2 * _AHEAD):
        if turn < last and rows[turn] >= 0:
            prefetch(indptr, rows[min(turn + 2 * _AHEAD, last - 1)])
            prefetch(stamps, rows[min(turn + 2 * _AHEAD, last - 1)])
            node = rows[turn]
            start = indptr[node]
            for edge in range(rowptr[turn], rowptr[turn + 1]):
                if _moves(rewards[edge], probs[edge]):
                    block = (arms[edge] - start) // BLOCK
                    prefetch(log_weights, start + block * BLOCK)
                    prefetch(log_weights, start + block * BLOCK + BLOCK - 1)
                    prefetch(summaries, 2 * (first_summary(start, node) + block))

        row = turn - _AHEAD
        if first <= row < last and rows[row] >= 0:
            node = rows[row]
            for edge in range(rowptr[row], rowptr[row + 1]):
                dropped += (arms[edge] >= 0) & (not abs(rewards[edge]) < np.inf)
                if _moves(rewards[edge], probs[edge]):
                    if stamps[node] != generation[0]:
                        _clear_row(log_weights, summaries, node, indptr[node], indptr[node + 1])
                        stamps[node] = generation[0]
                    _add(log_weights, arms[edge], min(eta * rewards[edge] / probs[edge], max_step))

        row = turn - 2 * _AHEAD
        if row >= first and rows[row] >= 0:
            node = rows[row]
            start, end = indptr[node], indptr[node + 1]
            for edge in range(rowptr[row], rowptr[row + 1]):
                if _moves(rewards[edge], probs[edge]):
                    refresh_block(log_weights, summaries, node, start, end, (arms[edge] - start) // BLOCK)
    return dropped


@threaded
def _update_policy(parts: int, *args: Array) -> int:
    if parts == 1:
        return _update_policy_part(0, 1, *args)
    dropped = 0
    for part in prange(parts):
        dropped += _update_policy_part(np.int64(part), parts, *args)
    return dropped


def update_policy(
    indptr: Tensor,
    weights: Weights,
    feedback: Feedback,
    eta: float,
    max_step: float,
    dropped: Tensor,
    clock: Clock | None = None,
) -> None:
    arrays = map(Tensor.numpy, (indptr, *weights, *feedback))
    if count := launch(_update_policy, 40 * feedback.arms.shape[0], float(eta), float(max_step), *arrays):
        dropped += count
    if clock is not None:
        updates, generation = clock.updates.numpy(), weights.generation.numpy()
        updates[0] += 1
        generation[0] = updates[0] // clock.period
