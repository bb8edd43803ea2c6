"""Capping, rounding and updating weights."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike

from thanos_gnn.kernels import reference, rng
from thanos_gnn.kernels.check.compare import (
    SHIFTS,
    TINY,
    TOLERANCE,
    Mismatch,
    array,
    relative_error,
    require_equal,
    shifted,
)
from thanos_gnn.kernels.check.inputs import Inputs, Policy, Rows, join, split, summaries_of
from thanos_gnn.kernels.torch_ops.draw import draw
from thanos_gnn.kernels.torch_ops.reward import thanos_reward
from thanos_gnn.kernels.types import MAX_LOG_WEIGHT, Clock, Feedback, Messages, Weights


class WeightChecks(Inputs):
    def uniforms_error(self, state: int, size: int) -> float:
        keys = [rng.row_key(each, 0, 0) for each in (state, 2)]
        numbers = self.ops.uniforms(self.tensor([1, state, 2], torch.int64)[1:], size)
        require_equal("uniforms", numbers.tolist(), [rng.uniform(key, slot) for key in keys for slot in range(size)])
        return 0.0

    def probabilities_error(self, rows: Rows, k: int, gamma: float) -> float:
        log_weights, indptr = self.pack(rows)
        probs = self.ops.exp3m_probabilities(log_weights, indptr, k, gamma)
        parts = split(log_weights, indptr)
        expected = join([reference.exp3m_probabilities(row, k, gamma)[0] for row in parts])
        surely_capped = [reference.exp3m_probabilities(row, k, gamma, 1 + TOLERANCE)[1] for row in parts]
        require_equal("a capped arm's probability", array(probs)[join(surely_capped) == 1], 1)
        require_equal("whether a probability passes 1", array(probs > 1), False)
        return relative_error(probs, expected, TINY)

    def depround_error(self, rows: Rows, seed: int = 0) -> float:
        probs, indptr = self.pack(rows)
        uniforms = self.tensor(np.random.default_rng(seed).random(len(probs)), torch.float64)
        chosen = self.ops.depround(probs, indptr, uniforms)
        require_equal("the mask's type", f"{chosen.dtype} {chosen.shape}", f"{torch.bool} {probs.shape}")
        parts = (split(values, indptr) for values in (chosen, probs, uniforms))
        for row, (mask, p, u) in enumerate(zip(*parts, strict=True)):
            if not any(np.array_equal(mask, reference.depround(p, shifted(u, by))) for by in SHIFTS):
                expected = np.flatnonzero(reference.depround(p, u))
                raise Mismatch(f"row {row} took arms {np.flatnonzero(mask)}, not {expected}")
        return 0.0

    def update_weights_error(
        self,
        log_weights: ArrayLike,
        arms: ArrayLike,
        rewards: ArrayLike,
        probs: ArrayLike,
        capped: ArrayLike,
        eta: float,
    ) -> float:
        log_w, r, p = map(self.tensor, (log_weights, rewards, probs))
        at, in_cap = self.tensor(arms, torch.int64), self.tensor(capped, torch.bool)
        skipped = in_cap | ~r.isfinite() | (p == 0)
        expected = reference.update_weights(array(log_w), arms, array(r), array(p), array(skipped), eta)
        expected = np.where(expected == -np.inf, -np.inf, expected.clip(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT))
        self.ops.update_weights(log_w, at, r, p, in_cap, eta)
        return relative_error(log_w, expected, 1)

    def summarize_error(self, rows: Rows) -> float:
        policy = self.policy(rows)
        policy.weights.summaries.fill_(torch.nan)
        policy.weights.running_sums.fill_(torch.nan)
        self.ops.summarize(policy.indptr, policy.weights)
        return _summaries_error(policy)

    def update_policy_error(
        self,
        policy: Policy,
        feedback: Sequence[tuple[int, Sequence[tuple[int, float, float]]]],
        eta: float,
        max_step: float = math.inf,
        restart: bool = False,
    ) -> float:
        """`feedback` pairs a node with its (position of the arm in the row, reward, probability) triples.

        With `restart`, the call also ticks a clock that is one update short of the next generation.
        """
        indptr, rows, fresh, dropped = policy.indptr.tolist(), policy.rows(), policy.fresh(), 7
        for node, triples in feedback:
            for arm, reward, prob in triples:
                if node < 0 or arm < 0:
                    continue
                if not math.isfinite(reward):
                    dropped += 1
                elif reward != 0 and prob < 1:
                    if fresh[node]:
                        rows[node][:], fresh[node] = 0, False
                    log_weight = float(rows[node][arm]) + min(eta * reward / prob, max_step)
                    rows[node][arm] = np.clip(log_weight, -MAX_LOG_WEIGHT, MAX_LOG_WEIGHT)

        arms, rowptr = self.pack(
            [[indptr[node] + arm if min(arm, node) >= 0 else arm for arm, _, _ in row] for node, row in feedback],
            torch.int64,
        )
        rewards, probs = (self.tensor([triple[i] for _, row in feedback for triple in row]) for i in (1, 2))
        nodes, counter = self.tensor([node for node, _ in feedback], torch.int64), arms.new_tensor([7])
        generation = int(policy.weights.generation)
        clock = Clock(arms.new_tensor([5 * generation + 4]), 5, arms.new_tensor([0])) if restart else None
        given = Feedback(nodes, rowptr, arms, rewards, probs), eta, max_step, counter, clock
        self.ops.update_policy(policy.indptr, policy.weights, *given)
        if clock is not None:
            after = [int(value) for value in (clock.updates, clock.arrivals, policy.weights.generation)]
            require_equal("updates, arrivals and generation", after, [5 * generation + 5, 0, generation + 1])
            policy.weights.generation.fill_(generation)  # which the rewards belong to
        require_equal("the count of dropped rewards", counter.item(), dropped)
        require_equal("whether a row is fresh", policy.fresh(), fresh)
        return max(relative_error(policy.weights.log_weights, join(rows), 1), _summaries_error(policy))

    def update_from_messages_error(self, policy: Policy, width: int, weighted: bool, normalized: bool) -> float:
        """Against an update from given rewards. Torch draws 5 arms a row and rewards them, so no other fault shows."""
        random, nodes = np.random.default_rng(0), [*range(len(policy.indptr) - 1), -1]
        hop = self.hop(nodes, [5] * len(nodes), 5)
        drawn = draw(*policy, 0.2, hop, self.tensor([0], torch.int64))
        h, weight = self.tensor(random.normal(1, 1, (len(nodes), width))), self.tensor(random.random(hop.num_edges))
        messages = Messages(h, hop.rowptr, drawn.sources, weight if weighted else None, normalized)
        rewards, apart = thanos_reward(*messages), Weights(*map(torch.clone, policy.weights))
        feedback, dropped = (
            Feedback(hop.rows, hop.rowptr, drawn.arms, rewards, drawn.probs),
            self.tensor([0], torch.int64),
        )
        self.ops.update_policy(policy.indptr, apart, feedback, 0.01, 1.0, dropped)
        feedback = feedback._replace(rewards=torch.full_like(rewards, torch.nan))
        self.ops.update_policy(policy.indptr, policy.weights, feedback, 0.01, 1.0, dropped, None, messages)
        return max(
            relative_error(feedback.rewards, array(rewards), array(rewards).max(initial=TINY)),
            relative_error(policy.weights.log_weights, array(apart.log_weights), 1),
            _summaries_error(policy),
        )


def _summaries_error(policy: Policy) -> float:
    at, expected = summaries_of(policy.weights.log_weights, policy.indptr, ~policy.fresh())
    summaries = policy.weights.summaries[at]
    require_equal("a block's largest log-weight", array(summaries[:, 0]), expected[:, 0])
    error = relative_error(summaries, expected[:, :2], 1)
    if len(policy.weights.running_sums):
        error = max(error, relative_error(policy.weights.running_sums[at].float(), expected[:, 2], 1))
    return error
