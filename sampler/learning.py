"""Samplers in which every node is a bandit. Each says how it rewards an edge and how it scales it."""

import math
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.types import Feedback, Messages, Request
from thanos_gnn.sampler import support
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.policy import Distribution, Policy, UnfusedPolicy
from thanos_gnn.sampler.stats import Monitor, policy_stats

REWARDS = ("paper", "normalized")


def _checked_messages(batch: Batch, h: Any, edge_weight: Any) -> tuple[Tensor, Tensor | None]:
    """Both as the kernels take them, on the device of `h`."""
    h = checks.as_tensor("h", h)
    if h.dim() == 0 or h.shape[0] != batch.nodes.shape[0]:
        raise ValueError(f"h must have a row for each of {len(batch.nodes)} nodes; got shape {list(h.shape)}")
    if h.requires_grad or h.dtype != torch.float32 or h.dim() != 2:
        h = h.detach().float().reshape(h.shape[0], math.prod(h.shape[1:]))
    if edge_weight is not None:
        edge_weight = checks.vector("edge_weight", edge_weight, batch.arms.shape[0], h.device)
    return h.contiguous(), edge_weight


class LearningSampler(Sampler):
    """Exp3.M on every row. `gamma` is the share of uniform exploration and `eta` the step size.

    All weights return to 1 after every `restart_every` updates, or never if it is None. `fused=False` runs
    the three public kernels in place of the fast path. It takes `Sampler`'s keyword options; with a
    `process_group`, every rank must call `update` equally often. Unless it `draws_freely`, it draws as a
    `UniformSampler` would and learns nothing. A `lazy` one draws so, and holds no weights, until its first update.

    A subclass writes `_reward`, and may override `_scale`.
    """

    max_step = math.inf
    """The most that one reward adds to a log-weight."""

    eta: float = checks.attribute(checks.positive_number)
    _policy: Policy

    def __init__(
        self,
        graph: Graph,
        fanouts: Any = (3, 3),
        gamma: float = 0.4,
        eta: float = 0.01,
        restart_every: int | None = None,
        fused: bool = True,
        *,
        lazy: bool = False,
        **options: Any,
    ) -> None:
        gamma = checks.positive_number("gamma", gamma, maximum=1)
        self.eta = eta
        if restart_every is not None:
            restart_every = checks.whole_number("restart_every", restart_every, 1)
        self.fused = fused
        if not fused:
            self.part = support.UNFUSED
        super().__init__(graph, fanouts, **options)
        held = graph.store.held
        self._policy = (Policy if fused else UnfusedPolicy)(held, self._ops, gamma, restart_every, lazy)
        self._uniform, self._monitor = Distribution(held, self._ops), Monitor(self.max_step)

    @property
    def gamma(self) -> float:
        return self._policy.gamma

    @property
    def restart_every(self) -> int | None:
        return self._policy.restart_every

    @property
    def learns(self) -> bool:
        return not self.is_frozen and self.draws_freely

    @property
    def reads_sources_only(self) -> bool:
        return type(self)._reward in (ThanosSampler._reward, BanditSampler._reward)

    @property
    def _distribution(self) -> Distribution:
        return self._policy if self.draws_freely and self._policy.is_held else self._uniform

    def _sample(self, request: Request) -> list[Batch]:
        if request.static:  # it may be captured, and must then see later updates
            self._policy.hold()
        else:  # this call waits for the device anyway, and an update must not
            self._monitor.advise_early(self.eta)
        return super()._sample(request)

    def _reward(self, batch: Batch, h: Tensor, edge_weight: Tensor) -> Tensor:
        """One reward an edge. All three arguments are on one device, and the tensors are float32."""
        raise NotImplementedError

    @property
    def _rewards_by_kernel(self) -> bool:
        """Whether `_reward` is Thanos's own, which needs no tensor of ones and can be fused with the update."""
        return type(self)._reward is ThanosSampler._reward

    def rewards(self, batch: Batch, h: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """The float32 reward of each edge of `batch`, on the device of `h`, without learning from it.

        `h` has a row for each of `batch.nodes`. `edge_weight` is each edge's coefficient without `scale`,
        and 1 if absent.
        """
        batch.check()
        h, edge_weight = _checked_messages(batch, h, edge_weight)
        batch, device = batch.to(h.device), h.device
        if edge_weight is None and not self._rewards_by_kernel:
            edge_weight = torch.ones_like(batch.probs)
        with torch.autocast(device.type, enabled=False) if torch.is_autocast_enabled(device.type) else nullcontext():
            return self._reward(batch, h, edge_weight)  # type: ignore[arg-type]

    def update(self, batch: Batch, h: Tensor, edge_weight: Tensor | None = None) -> None:
        """Learn from the `rewards` of `batch`, with the probabilities that it was drawn with."""
        self._check_batch(batch)
        if self.draws_freely:
            self.update_rewards(batch, self.rewards(batch, h, edge_weight))

    def update_rewards(self, batch: Batch, rewards: Tensor) -> None:
        """One tick of the restart clock. Rewards that are not finite are dropped, and counted in `stats`."""
        self._check_batch(batch)
        if not self.draws_freely:
            return
        self._check_teaches(batch)
        device = self._graph.device
        rewards, batch = checks.vector("rewards", rewards, batch.arms.shape[0], device), batch.to(device)
        feedback = Feedback(batch.rows, batch.rowptr, batch.arms, rewards, batch.probs)
        with self.turn():
            shares = self._graph.store.deliver(feedback, self.process_group)
            for share in shares:
                self._policy.learn(share, self.eta, self.max_step, then_tick=share is shares[-1])
        self._monitor.record(feedback)

    def _check_teaches(self, batch: Batch) -> None:
        if not batch.teaches:
            raise ValueError(
                "the batch cannot teach a policy: it was drawn with replacement, by temporal_strategy='last', "
                "or by a sampler that hides edges, as one with weights of 0 does"
            )
        batch.check(self._graph)

    def _probabilities(self, k: int) -> Tensor:
        return self._policy.probabilities(k) if self.draws_freely else super()._probabilities(k)

    def log_weights(self) -> Tensor:
        """A copy of each edge's log-weight, in the caller's edge order; 0 after a restart."""
        return self.graph.store.numbered.to_edge_order(self._policy.log_weights())

    def set_log_weights(self, log_weights: Tensor) -> None:
        """Replace the policy with one finite value an edge, in the caller's edge order."""
        self.check_not_frozen()
        self._policy.assign(self.graph.store.numbered.to_row_order(self._policy.checked(log_weights)))

    def stats(self) -> dict[str, float]:
        """What has been learned, and a `StepSizeWarning` if `eta` looks wrong.

        Over the rows with more than `fanouts[0]` arms: `entropy_ratio` (1 is uniform), `capped_share` of
        arms, and `learned_row_share`. Of the latest update: `reward_mean` and `reward_max`. Since the
        start: `updates`, `restarts` and `dropped_rewards`. On a partitioned graph, all ranks must call it together.
        The first two are estimated from at most 32,768 evenly spaced rows of those that have learned.
        """
        self._monitor.advise(self.eta)
        return policy_stats(self._policy, self.fanouts[0], self.graph.store) | self.reward_stats()

    def reward_stats(self) -> dict[str, float]:
        """The part of `stats` that is cheap enough for every step: `reward_mean` and `reward_max`."""
        return self._monitor.reward_stats()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"policy": self._policy.state_dict() | self._held}

    def live_state(self) -> dict[str, Any]:
        return super().state_dict() | {"policy": self._policy.state_dict(live=True) | self._held}

    @property
    def _held(self) -> dict[str, list[int]]:
        """The rows that this rank's state is for, unless those are all."""
        rows = self.graph.store.rows
        return {} if rows == slice(0, self.graph.num_rows) else {"nodes": [rows.start, rows.stop]}

    def _load_policy(self, state: dict[str, Any] | None) -> None:
        if state is None:
            raise ValueError(f"the state holds no policy, which a {type(self).__name__} needs")
        store, everything = self.graph.store, [0, self.graph.num_rows]
        nodes, held = state.get("nodes", everything), self._held.get("nodes", everything)
        if nodes == everything != held:
            cuts = {"log_weights": store.arms, "fresh": store.rows}
            state = state | {name: state[name][cut] for name, cut in cuts.items() if name in state}
            if store.rank:  # `stats` sums it over the holders
                state["dropped"] = 0
        elif nodes != held:
            raise ValueError(
                f"the state has the policy of the nodes from {nodes[0]} up to {nodes[1]}, "
                "which are not those that this rank holds"
            )
        self._policy.load_state_dict(state)


class ThanosSampler(LearningSampler):
    """Rewards a message for lying near its row's mean, restarts, and scales by D / k (Zhang et al., 2021).

    `reward="normalized"` divides the paper's reward by the mean's squared length, so that it lies in
    [0, 1] at any scale of features. Either teaches the policy to avoid unusual neighbours, even where they matter.
    """

    reward: str = checks.attribute(partial(checks.one_of, choices=REWARDS))

    def __init__(
        self,
        graph: Graph,
        fanouts: Any = (3, 3),
        gamma: float = 0.4,
        eta: float = 0.01,
        restart_every: int | None = 1000,
        reward: str = "paper",
        fused: bool = True,
        **options: Any,
    ) -> None:
        self.reward = reward
        super().__init__(graph, fanouts, gamma, eta, restart_every, fused, **options)

    def update(self, batch: Batch, h: Tensor, edge_weight: Tensor | None = None) -> None:
        """Learn from the `rewards` of `batch`, with the probabilities that it was drawn with."""
        alone = self.process_group is None and getattr(h, "device", None) == self._graph.device
        if not (alone and self.fused and self.draws_freely and self._rewards_by_kernel):
            return super().update(batch, h, edge_weight)
        # No other rank, device or subclass comes between the rewards and the update, so one call makes both.
        self._check_batch(batch)
        self._check_teaches(batch)
        batch, (h, edge_weight) = batch.to(h.device), _checked_messages(batch, h, edge_weight)
        messages = Messages(h, batch.rowptr, batch.sources, edge_weight, self.reward == "normalized")
        feedback = Feedback(batch.rows, batch.rowptr, batch.arms, torch.empty_like(batch.probs), batch.probs)
        with self.turn():
            self._policy.learn_from(messages, feedback, self.eta, self.max_step)
        self._monitor.record(feedback)

    def _reward(self, batch: Batch, h: Tensor, edge_weight: Tensor | None) -> Tensor:
        ops = self._ops if h.device == self.graph.device else get_backend("auto", h.device)
        return ops.thanos_reward(h, batch.rowptr, batch.sources, edge_weight, self.reward == "normalized")


class BanditSampler(LearningSampler):
    """Rewards a message for its variance, never restarts, and scales by 1 / p (Liu et al., 2020)."""

    max_step = 1.0

    def __init__(
        self,
        graph: Graph,
        fanouts: Any = (3, 3),
        gamma: float = 0.4,
        eta: float = 0.01,
        **options: Any,
    ) -> None:
        super().__init__(graph, fanouts, gamma, eta, None, **options)

    def _scale(self, probs: Tensor, degree_over_k: Tensor) -> Tensor:
        return degree_over_k.sign() / probs

    def _reward(self, batch: Batch, h: Tensor, edge_weight: Tensor) -> Tensor:
        """|z|² / (k q²) with q = p / k."""
        row = torch.repeat_interleave(batch.rowptr.diff(), output_size=batch.arms.shape[0])
        real = (batch.arms >= 0).float()
        k = real.new_zeros(batch.rows.shape[0]).index_add_(0, row, real).take(row)
        return k * (torch.linalg.vector_norm(h, dim=1).take(batch.sources) * edge_weight / batch.probs).square()
