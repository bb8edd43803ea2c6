"""Log-weight updates."""

import numpy as np
from torch import Tensor

from thanos_gnn.kernels.numba_ops.lanes import exp, first_lanes, largest, load, prefetch, total
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, fill, inner, launch, share, threaded
from thanos_gnn.kernels.numba_ops.reward import write_rewards
from thanos_gnn.kernels.numba_ops.summaries import first_summary
from thanos_gnn.kernels.types import BLOCK, MAX_LOG_WEIGHT, Clock, Feedback, Messages, Weights

_ROWS = 128
"""Rows whose moves are listed at once."""
_MOVE = np.dtype([(name, np.int64) for name in ("node", "edge", "at", "bits", "summary")])


@inner
def _add(log_weights: Array, arm: int, step: float) -> None:
    log_weights[arm] = min(max(log_weights[arm] + step, -MAX_LOG_WEIGHT), MAX_LOG_WEIGHT)


@threaded
def _update_weights(
    part: int, parts: int, eta: float, log_weights: Array, arms: Array, rewards: Array, probs: Array, capped: Array
) -> None:
    first, last = share(part, parts, len(arms))
    for i in range(first, last):
        if not capped[i] and probs[i] > 0 and np.isfinite(rewards[i]) and log_weights[arms[i]] > -np.inf:
            _add(log_weights, arms[i], eta * rewards[i] / probs[i])


def update_weights(
    log_weights: Tensor, arms: Tensor, rewards: Tensor, probs: Tensor, capped: Tensor, eta: float
) -> None:
    arrays = map(Tensor.numpy, (log_weights, arms, rewards, probs, capped))
    launch(_update_weights, 10 * len(arms), float(eta), *arrays)


@inner
def _clear_row(log_weights: Array, summaries: Array, node: int, start: int, end: int) -> None:
    fill(log_weights, start, end, 0)
    for block in range((end - start + BLOCK - 1) // BLOCK):
        slot = first_summary(start, node) + block
        summaries[slot, 0], summaries[slot, 1] = 0, min(BLOCK, end - start - block * BLOCK)


@inner
def _list_moves(feedback: tuple, first: int, last: int, moves: Array) -> tuple[int, int]:
    """The number of `moves` that rows `first` to `last` ask for, and of dropped rewards."""
    rows, rowptr, arms, rewards, probs = feedback
    count = dropped = 0
    for row in range(first, last):
        if rows[row] < 0:
            continue
        for edge in range(np.uint64(rowptr[row]), np.uint64(rowptr[row + 1])):
            # No branch on whether it moves, which real rewards make as good as random.
            move, finite = moves[np.uint64(count)], abs(rewards[edge]) < np.inf
            move.node, move.edge = rows[row], edge
            count += finite & (arms[edge] >= 0) & (rewards[edge] != 0) & (probs[edge] < 1)
            dropped += (arms[edge] >= 0) & (not finite)
    return count, dropped


@inner
def _locate(policy: tuple, arms: Array, moves: Array) -> None:
    """Find each move's block, and wake its row if that is fresh."""
    indptr, log_weights, summaries, stamps, generation = policy
    for move in moves:
        prefetch(indptr, move.node)
        prefetch(indptr, move.node + 1)
        prefetch(stamps, move.node)
    for move in moves:
        start, end = indptr[move.node], indptr[move.node + 1]
        if stamps[move.node] != generation[0]:
            _clear_row(log_weights, summaries, move.node, start, end)
            stamps[move.node] = generation[0]
        block = (arms[move.edge] - start) // BLOCK
        move.at, move.summary = start + block * BLOCK, first_summary(start, move.node) + block
        move.bits = first_lanes(end - move.at)
    for move in moves:
        prefetch(log_weights, move.at)
        prefetch(log_weights, move.at + BLOCK - 1)
        prefetch(summaries, 2 * move.summary)


@inner
def _sum_again(log_weights: Array, summaries: Array, moves: Array) -> None:
    """`block_summary`, with each turn's two halves on different blocks so that neither waits for the other."""
    block = load(log_weights, moves[0].at, moves[0].bits, -np.inf)
    top = largest(block)
    for turn, move in enumerate(moves):
        summaries[move.summary, 0], summaries[move.summary, 1] = top, total(exp(block - top))
        coming = moves[min(turn + 1, len(moves) - 1)]
        block = load(log_weights, coming.at, coming.bits, -np.inf)
        top = largest(block)


@allocating
def _update_policy(part: int, parts: int, eta: float, max_step: float, policy: tuple, feedback: tuple) -> int:
    """Each step is a loop of its own: waits for pages overlap only in a tight one."""
    _, log_weights, summaries, _, _ = policy
    rows, rowptr, arms, rewards, probs = feedback
    begin, end = share(part, parts, len(rows))
    moves, dropped = np.empty(0, _MOVE), 0
    for first in range(begin, end, _ROWS):
        last = min(first + _ROWS, end)
        if rowptr[last] - rowptr[first] > len(moves):
            moves = np.empty(2 * (rowptr[last] - rowptr[first]), _MOVE)
        count, lost = _list_moves(feedback, first, last, moves)
        dropped += lost
        if count:
            listed = moves[:count]
            _locate(policy, arms, listed)
            for move in listed:
                _add(log_weights, arms[move.edge], min(eta * rewards[move.edge] / probs[move.edge], max_step))
            _sum_again(log_weights, summaries, listed)
    return dropped


def update_policy(
    indptr: Tensor,
    weights: Weights,
    feedback: Feedback,
    eta: float,
    max_step: float,
    dropped: Tensor,
    clock: Clock | None = None,
    messages: Messages | None = None,
) -> None:
    if messages is not None:
        write_rewards(feedback.rewards.numpy(), *messages)
    tensors = indptr, weights.log_weights, weights.summaries, weights.stamps, weights.generation
    policy, given = tuple(map(Tensor.numpy, tensors)), tuple(map(Tensor.numpy, feedback))
    if count := launch(_update_policy, 40 * feedback.arms.shape[0], float(eta), float(max_step), policy, given):
        dropped += count
    if clock is not None:
        updates, generation = clock.updates.numpy(), weights.generation.numpy()
        updates[0] += 1
        generation[0] = updates[0] // clock.period
