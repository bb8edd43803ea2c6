"""The Exp3.M weights of every row of a graph, and their restart clock."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import Backend
from thanos_gnn.kernels.torch_ops.draw import by_fanout
from thanos_gnn.kernels.torch_ops.eligible import arm_at, eligible
from thanos_gnn.kernels.torch_ops.expand import expand_with
from thanos_gnn.kernels.torch_ops.update import tick
from thanos_gnn.kernels.types import (
    BLOCK,
    MAX_LOG_WEIGHT,
    Adjacency,
    Clock,
    Drawn,
    Expansion,
    Feedback,
    Hop,
    Messages,
    Request,
    Weights,
)
from thanos_gnn.sampler.memory import table, unshare
from thanos_gnn.sampler.rows import Rows, spans
from thanos_gnn.sampler.stream import Stream

_ROWS_AT_ONCE = 2**16
_NEVER = 2**62


class Distribution:
    """All that a sampler needs in order to draw from `graph`: Exp3.M on `weights`, or without them a uniform draw."""

    weights: Weights | None = None

    def __init__(self, graph: Rows, ops: Backend, gamma: float = 1.0) -> None:
        self.graph, self.ops, self.gamma = graph, ops, gamma

    def draw(self, hop: Hop, stream: Tensor) -> Drawn:
        return self.ops.draw(self.graph.offsets, self.graph.indices, self.weights, self.gamma, hop, stream)

    def expand(self, adjacency: Adjacency, request: Request, stream: Stream) -> list[Expansion]:
        """`draw` at every hop, in one call of the back end."""
        return self.ops.expand(adjacency, self.weights, self.gamma, request, stream.counters, stream.workspace)


class Policy(Distribution):
    """4.5 bytes an edge and 16 a node, or with running sums 5 and 24. Values are in the order of the graph's rows.

    Every change is made in place, so frozen views and captured CUDA graphs stay attached. A `lazy` one has empty
    tables until it `hold`s them, which it does when it is first changed; nothing may draw from it before.
    """

    weights: Weights

    def __init__(
        self, graph: Rows, ops: Backend, gamma: float, restart_every: int | None = None, lazy: bool = False
    ) -> None:
        super().__init__(graph, ops, gamma)
        self.restart_every = restart_every
        self.updates, self.dropped, generation, arrivals = (table(graph.device, np.int64, 1) for _ in range(4))
        self._clock = Clock(self.updates, min(restart_every or _NEVER, _NEVER), arrivals)
        self.weights, self.is_held = self._tables(0, 0, generation), False
        if not lazy:
            self.hold()

    def hold(self) -> Weights:
        if not self.is_held:
            self.weights = self._tables(self.graph.num_edges, self.graph.num_rows, self.weights.generation)
            self.is_held = True
        return self.weights

    def _tables(self, edges: int, rows: int, generation: Tensor) -> Weights:
        device, blocks = self.graph.device, edges // BLOCK + rows + 1
        return Weights(
            log_weights=table(device, np.float32, edges),
            summaries=table(device, np.float32, blocks, 2),
            stamps=table(device, np.int64, rows).fill_(-1),
            generation=generation,
            running_sums=table(device, np.float64, blocks if self.ops.KEEPS_RUNNING_SUMS else 0),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        unshare(*self.weights, self.updates, self.dropped, self._clock.arrivals)

    def learn(self, feedback: Feedback, eta: float, max_step: float, then_tick: bool = False) -> None:
        clock = self._clock if then_tick else None
        self.ops.update_policy(self.graph.offsets, self.hold(), feedback, eta, max_step, self.dropped, clock)

    def learn_from(self, messages: Messages, feedback: Feedback, eta: float, max_step: float) -> None:
        """Fill in the rewards of `feedback`, learn from them and tick."""
        self.ops.update_policy(
            self.graph.offsets, self.hold(), feedback, eta, max_step, self.dropped, self._clock, messages
        )

    def fresh(self) -> Tensor:
        """The mask of rows that have learned nothing since the last restart."""
        if not self.is_held:
            return torch.ones(self.graph.num_rows, dtype=torch.bool, device=self.graph.device)
        return self.weights.stamps != self.weights.generation

    def log_weights(self) -> Tensor:
        if not self.is_held:
            return self.weights.log_weights.new_zeros(self.graph.num_edges)
        copy, graph = self.weights.log_weights.clone(), self.graph
        for first in range(0, graph.num_rows, _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            stale = (self.weights.stamps[rows] != self.weights.generation).repeat_interleave(graph.degrees[rows])
            copy.narrow(0, int(graph.offsets[first]), len(stale)).masked_fill_(stale, 0)
        return copy

    def probabilities(self, k: int) -> Tensor:
        return self.ops.exp3m_probabilities(self.log_weights(), self.graph.offsets, k, self.gamma)

    def assign(self, log_weights: Tensor) -> None:
        torch.clamp(log_weights, -MAX_LOG_WEIGHT, MAX_LOG_WEIGHT, out=self.hold().log_weights)
        self.weights.stamps.copy_(self.weights.generation)
        self.ops.summarize(self.graph.offsets, self.weights)

    def checked(self, log_weights: Any) -> Tensor:
        values = checks.vector("log_weights", log_weights, self.graph.num_edges, self.graph.device)
        if len(values) and not torch.stack(torch.aminmax(values)).isfinite().all():
            checks.check_all("log_weights", values, values.isfinite(), "be finite")
        return values

    def state_dict(self, live: bool = False) -> dict[str, Any]:
        """`live` log-weights are not copied, and those of fresh rows are stale."""
        return {
            "log_weights": self.hold().log_weights if live else self.log_weights().cpu(),
            "fresh": self.fresh().cpu(),
            "updates": int(self.updates),
            "dropped": int(self.dropped),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if missing := {"log_weights", "fresh", "updates", "dropped"} - state.keys():
            raise ValueError(f"the state's policy lacks {', '.join(sorted(missing))}")
        log_weights = self.checked(state["log_weights"])
        fresh = checks.vector("fresh", state["fresh"], self.graph.num_rows, self.graph.device, torch.bool)
        updates, dropped = (checks.whole_number(name, state[name], 0) for name in ("updates", "dropped"))
        self.updates.fill_(updates)
        self.dropped.fill_(dropped)
        self.weights.generation.fill_(updates // self._clock.period)
        if self.is_held or updates or not fresh.all():
            self.assign(log_weights)
            self.weights.stamps.masked_fill_(fresh, -1)


class UnfusedPolicy(Policy):
    """Algorithm 5 to the letter, on the three public operations. It reads whole rows and keeps no summaries."""

    def expand(self, adjacency: Adjacency, request: Request, stream: Stream) -> list[Expansion]:
        return expand_with(partial(self.draw, stream=stream.counters.stream), adjacency, request, stream.counters)

    def draw(self, hop: Hop, stream: Tensor) -> Drawn:
        starts, degrees, counts = eligible(self.graph.offsets, hop)
        ranks, indptr = spans(starts, degrees)
        arms, row = arm_at(ranks, hop.excluded), torch.repeat_interleave(degrees)
        stale = self.weights.stamps[hop.rows] != self.weights.generation
        log_weights = self.weights.log_weights[arms].masked_fill_(stale[row], 0)
        probs = (counts > 0)[row].float()
        for k, rows in by_fanout(degrees, counts):
            places, offsets = spans(indptr[rows], degrees[rows])
            probs[places] = self.ops.exp3m_probabilities(log_weights[places], offsets, k, self.gamma)
        chosen = self.ops.depround(probs, indptr, self.ops.uniforms(stream, len(arms))).nonzero().flatten()
        stream += 1  # `uniforms` knows no depth, so each hop is a call of its own
        arms, row = arms[chosen], row[chosen]
        scale = (degrees / counts)[row].float()
        return Drawn(arms, self.graph.indices[arms].long(), row + hop.first_target, probs[chosen], scale)

    def learn(self, feedback: Feedback, eta: float, max_step: float, then_tick: bool = False) -> None:
        self.hold()
        rows = feedback.rows.repeat_interleave(feedback.rowptr.diff())
        real, finite = (rows >= 0) & (feedback.arms >= 0), feedback.rewards.isfinite()
        self.dropped += (real & ~finite).sum()
        keep = real & finite & (feedback.rewards != 0)
        arms, rewards, probs = feedback.arms[keep], feedback.rewards[keep], feedback.probs[keep]
        moved = rows[keep][probs < 1].unique()
        stale = moved[self.weights.stamps[moved] != self.weights.generation]
        self.weights.log_weights[self.graph.arms_of(stale)[0]] = 0
        self.weights.stamps[stale] = self.weights.generation
        rewards = rewards.minimum(probs * (max_step / eta))
        self.ops.update_weights(self.weights.log_weights, arms, rewards, probs, probs >= 1, eta)
        if then_tick:
            tick(self._clock, self.weights)
