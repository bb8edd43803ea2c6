"""What a policy has learned, and whether its step size suits its rewards."""

import warnings

import torch

from thanos_gnn.kernels.types import Feedback
from thanos_gnn.sampler.policy import Policy
from thanos_gnn.sampler.store.local import Store

TOO_SMALL, GOOD, TOO_LARGE = 1e-4, 0.1, 5.0
"""Median steps in log-weight: 10,000 rewards to gain a factor of e; ten to do so; a factor of 150 from one."""

_MOST_ROWS = 2**15
_ENOUGH_STEPS = 8
_EARLY_UPDATES = 20


class StepSizeWarning(UserWarning):
    """`eta` is too small to move the policy, or so large that one visit locks a row."""


def policy_stats(policy: Policy, k: int, store: Store) -> dict[str, float]:
    """See `LearningSampler.stats`. Fresh rows are uniform, so only learned ones are read."""
    graph = policy.graph
    choosing = (graph.degrees > k) & (k > 0)
    learned = (choosing & ~policy.fresh()).nonzero().flatten()
    lost = capped = 0.0
    read = learned[:: len(learned) // _MOST_ROWS + 1]
    for rows in read.split(2**14) if len(read) else ():
        arms, indptr = graph.arms_of(rows)
        probs = policy.ops.exp3m_probabilities(policy.weights.log_weights[arms], indptr, k, policy.gamma)
        entropy = torch.segment_reduce(torch.special.entr(probs.double() / k), "sum", offsets=indptr)
        lost += float((1 - entropy / indptr.diff().log()).sum())
        capped += int((probs >= 1).sum())
    lost, capped = (total * len(learned) / max(len(read), 1) for total in (lost, capped))
    sums = lost, capped, len(learned), int(choosing.sum()), int(graph.degrees[choosing].sum()), int(policy.dropped)
    lost, capped, num_learned, num_rows, num_arms, dropped = map(sum, zip(*store.from_holders(sums), strict=True))
    return {
        "entropy_ratio": 1 - lost / max(num_rows, 1),
        "capped_share": capped / max(num_arms, 1),
        "learned_row_share": num_learned / max(num_rows, 1),
        "updates": int(policy.updates),
        "restarts": int(policy.weights.generation),
        "dropped_rewards": dropped,
    }


class Monitor:
    """Keeps the latest feedback and does its sums only when asked, so that a step pays nothing for them."""

    def __init__(self, max_step: float) -> None:
        self._max_step = max_step
        self._latest: Feedback | None = None
        self._looks_left = _EARLY_UPDATES
        self._unseen = self._warned = False

    def record(self, feedback: Feedback) -> None:
        self._latest, self._unseen = feedback, True

    def advise_early(self, eta: float) -> None:
        """Judge the latest update unasked, until one has had enough rewards or a few have not."""
        if self._unseen and self._looks_left:
            self._unseen = False
            self._looks_left = 0 if self.advise(eta, stacklevel=5) else self._looks_left - 1

    def reward_stats(self) -> dict[str, float]:
        if self._latest is not None:
            rewards = self._latest.rewards
            if len(rewards := rewards[(self._latest.arms >= 0) & rewards.isfinite()]):
                return {"reward_mean": float(rewards.double().mean()), "reward_max": float(rewards.max())}
        return {"reward_mean": 0.0, "reward_max": 0.0}

    def advise(self, eta: float, stacklevel: int = 3) -> bool:
        """Warn once if the latest steps were of a useless size. Returns whether there were enough to judge."""
        if self._latest is None or self._warned:
            return self._warned
        rewards, probs = self._latest.rewards, self._latest.probs
        estimates = (rewards.double() / probs)[(rewards > 0) & rewards.isfinite() & (probs < 1)]
        if len(estimates) < _ENOUGH_STEPS:
            return False
        typical = float(estimates.median())
        step = min(eta * typical, self._max_step)
        if not TOO_SMALL <= step <= TOO_LARGE:
            fault = "too small to move the policy" if step < TOO_SMALL else "so large that one visit locks a row"
            message = f"eta={eta:g} gives a median step of {step:.2g} in log-weight, {fault}"
            self._warned = True
            warnings.warn(f"{message}; try eta={float(f'{GOOD / typical:.1g}'):g}", StepSizeWarning, stacklevel)
        return True
