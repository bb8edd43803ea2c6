"""Deep Q-learning for the constructor: replay memory, target networks and decaying exploration."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from thanos_gnn.models.grarf.actions import Actions
from thanos_gnn.models.grarf.constructor import Constructor, Scorer
from thanos_gnn.models.grarf.inputs import Inputs

DISCOUNT = 0.9
MEMORY = 50_000
FINAL_EXPLORATION = 0.05
EXPLORATION_STEPS = 200


def exploration(step: int) -> float:
    return max(1 - (1 - FINAL_EXPLORATION) * step / EXPLORATION_STEPS, FINAL_EXPLORATION)


class Transitions(NamedTuple):
    fields: Tensor
    """[T, 1 + size], before the step."""
    members: Tensor
    added: Tensor
    rewards: Tensor

    @classmethod
    def of(cls, fields: Tensor, members: Tensor, losses: Tensor) -> "Transitions":
        """The steps that `grow` took. A reward is the drop in `losses`, which has the shape of `fields`."""
        rows, steps = (fields[:, 1:] >= 0).nonzero().unbind(1)
        later = torch.arange(fields.shape[1], device=fields.device) > steps.unsqueeze(1)
        before = fields[rows].masked_fill_(later, -1)
        return cls(before, members[rows, steps], fields[rows, steps + 1], -losses.diff(dim=1)[rows, steps])

    def sample(self, count: int) -> "Transitions":
        """At most `count` distinct ones, by torch's generator."""
        at = torch.randperm(len(self.rewards), device=self.rewards.device)[:count]
        return Transitions(*(part[at] for part in self))


class QLearning:
    """The caller takes a gradient step on each `loss`, and then calls `tick`."""

    def __init__(self, constructor: Constructor, inputs: Inputs, target_every: int) -> None:
        self.constructor, self.inputs, self.target_every = constructor, inputs, target_every
        self.target = copy.deepcopy(constructor).requires_grad_(False)
        self.memory: Transitions | None = None
        self.forget_encodings()

    def forget_encodings(self) -> None:
        """Rounding depends on which nodes were encoded together, so call this wherever a run may resume."""
        self._scorer = Scorer(self.target, self.inputs)

    def remember(self, new: Transitions) -> None:
        parts = [new] if self.memory is None else [self.memory, new]
        self.memory = Transitions(*(torch.cat(column)[-MEMORY:] for column in zip(*parts, strict=True)))

    def loss(self, actions: Actions, batch_size: int) -> Tensor:
        """The mean squared errors of Q₁ and Q₂ on replayed steps; 0 if no field has grown yet."""
        if self.memory is None or not len(self.memory.rewards):
            return torch.zeros((), device=self.inputs.graph.device)
        replayed = self.memory.sample(batch_size)
        # Adam's steps have one size, whereas rewards differ a hundredfold between data sets.
        unit = self.memory.rewards.square().mean().sqrt().clamp(min=1e-12)
        targets = self.targets(actions, replayed._replace(rewards=replayed.rewards / unit))
        values = self.constructor(self.inputs, replayed.fields, replayed.members, replayed.added)
        return nn.functional.mse_loss(values[0], targets[0]) + nn.functional.mse_loss(values[1], targets[1])

    def targets(self, actions: Actions, steps: Transitions) -> tuple[Tensor, Tensor]:
        """Q₁ aims at its member's best Q₂. Q₂ aims at the reward, plus the discounted best Q₁ that follows."""
        scorer = self._scorer
        options = actions.candidates(steps.fields, steps.members)
        best_q2 = options.highest(scorer.q2(scorer.state(steps.fields), steps.members, options))
        after = steps.fields.scatter(1, (steps.fields >= 0).sum(1, keepdim=True), steps.added.unsqueeze(1))
        options = actions.members(after)
        best_q1 = options.highest(scorer.q1(scorer.state(after), options))
        return best_q2, steps.rewards + DISCOUNT * best_q1 * (after[:, -1] < 0)

    def tick(self, steps_taken: int) -> None:
        if steps_taken % self.target_every == 0:
            self.target.load_state_dict(self.constructor.state_dict())
            self.forget_encodings()

    def state_dict(self) -> dict[str, Any]:
        return {"target": self.target.state_dict(), "memory": None if self.memory is None else list(self.memory)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.target.load_state_dict(state["target"])
        device = self.inputs.graph.device
        self.memory = None if state["memory"] is None else Transitions(*(part.to(device) for part in state["memory"]))
        self.forget_encodings()
