"""The log-weight update, for plain bandits and for a graph's policy."""

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.reward import thanos_reward
from thanos_gnn.kernels.torch_ops.rows import expand, where
from thanos_gnn.kernels.torch_ops.summaries import all_blocks, refresh
from thanos_gnn.kernels.types import BLOCK, MAX_LOG_WEIGHT, Clock, Feedback, Messages, Weights


def update_weights(
    log_weights: Tensor, arms: Tensor, rewards: Tensor, probs: Tensor, capped: Tensor, eta: float
) -> None:
    old = log_weights[arms]
    moves = ~capped & rewards.isfinite() & (probs > 0) & (old > -torch.inf)
    log_weights[arms] = torch.where(moves, _add(old, eta * rewards.double() / probs), old)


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
        feedback.rewards.copy_(thanos_reward(*messages))
    owner, position = expand(feedback.rowptr.diff())
    edges = feedback.rowptr[owner] + position
    rows, arms = feedback.rows[owner], feedback.arms[edges]
    rewards, probs = feedback.rewards[edges], feedback.probs[edges]
    real, finite = (rows >= 0) & (arms >= 0), rewards.isfinite()
    dropped += (real & ~finite).sum()
    moves = where(real & finite & (rewards != 0) & (probs > 0) & (probs < 1))
    rows, arms = rows[moves], arms[moves]
    steps = (eta * rewards[moves].double() / probs[moves]).clamp_(max=max_step)

    woken = rows[weights.stamps[rows] != weights.generation].unique_consecutive()
    degrees = indptr[woken + 1] - indptr[woken]
    owner, position = expand(degrees)
    weights.log_weights.index_fill_(0, indptr[woken][owner] + position, 0)
    weights.stamps[woken] = weights.generation

    weights.log_weights[arms] = _add(weights.log_weights[arms], steps)
    owner, blocks = all_blocks(degrees)
    touched = (arms - indptr[rows]) // BLOCK
    refresh(indptr, weights, torch.cat([woken[owner], rows]), torch.cat([blocks, touched]))
    if clock is not None:
        tick(clock, weights)


def tick(clock: Clock, weights: Weights) -> None:
    torch.div(clock.updates.add_(1), clock.period, rounding_mode="floor", out=weights.generation)


def _add(log_weights: Tensor, steps: Tensor) -> Tensor:
    return (log_weights + steps).clamp_(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT).float()
