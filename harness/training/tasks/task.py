"""All that the loop and the trainers know of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training.settings import Settings

ERRORS = ("rmse", "mae")
"""The metrics of which less is better."""

Measures = dict[str, Callable[[], float]]
Columns = dict[str, Any]
Baselines = dict[str, Callable[[Tensor], Tensor]]
"""By their names, simple predictors, which give the outputs for some examples."""


class Task(ABC):
    """Owns the seeds, the loss, the metrics and the predictions. *Examples* are numbered, and by default are labels.

    `logits` are always the model's outputs for the `seeds` of the examples beside them.
    """

    reads = "classes"
    """The `task` that its data set is loaded for."""
    seeds_each = 1
    """How many seeds an example has."""
    hides_edges = False
    """Whether batches must leave out `excluded` edges."""
    metric: str
    """The name of `score`."""
    slack = 0.0
    """A later epoch is preferred unless its validation score is this much worse than the highest."""
    out_channels: int
    """The width of the model's output."""
    now: float | None = None
    """Among events, the time as of which `predictions` are made, if not after the last."""

    def __init__(self, dataset: Dataset, settings: Settings, device: torch.device) -> None:
        self.dataset, self.y = dataset, dataset.y.to(device)
        self.train, self.val, self.test = (ids.to(device) for ids in (dataset.train, dataset.val, dataset.test))
        self.asked = dataset.events and (dataset.events.asked_of.to(device), dataset.events.asked_at.to(device))

    def start_epoch(self, key: int) -> None:  # noqa: B027
        """Draw what is random about the training examples, from `key` alone."""

    def seeds(self, examples: Tensor) -> Tensor:
        """The nodes whose outputs these examples need: each one's first, then each one's second, and so on.

        An example of -1 is padding, as are its seeds.
        """
        return self.asked[0][examples] if self.asked else examples

    def anchors(self, examples: Tensor) -> Tensor:
        """Each one's first seed."""
        return self.seeds(examples)[: len(examples)]

    def times(self, examples: Tensor) -> Tensor:
        """Among events, each of the `seeds` sees only the edges before its time."""
        assert self.asked
        return self.asked[1][examples]

    def scored(self, examples: Tensor) -> tuple[Tensor, Tensor]:
        """Among events, the nodes and times whose outputs `measures` takes."""
        return self.seeds(examples), self.times(examples)

    def excluded(self, examples: Tensor) -> Tensor:
        """The edges that would give these examples away."""
        return examples[:0]

    @abstractmethod
    def losses(self, logits: Tensor, examples: Tensor) -> Tensor:
        """One an example, and finite for padding. This must not wait for the device."""

    def measures(self, logits: Tensor, examples: Tensor) -> Measures:
        """A way to compute each metric that applies to these examples. A task with one may override `score` instead."""
        return {self.metric: lambda: self.score(logits, examples)}

    def score(self, logits: Tensor, examples: Tensor, metric: str | None = None) -> float:
        """By default in `metric`. The higher, the better, except for `ERRORS`."""
        measures, name = self.measures(logits, examples), (metric or self.metric).replace("-", "_")
        if name not in measures:
            raise UserError(f"{name} does not apply to these examples; give another --metric: {', '.join(measures)}")
        return float(measures[name]())

    @property
    def reported(self) -> str:
        """`metric`, which chooses the best epoch, unless the test examples do not allow it."""
        return self.metric

    def reported_score(self, logits: Tensor, examples: Tensor) -> float:
        if self.reported == self.metric:  # a task's own `score` may take no name
            return self.score(logits, examples)
        return self.score(logits, examples, self.reported)

    def scores(self, logits: Tensor, examples: Tensor) -> dict[str, float]:
        return {name: float(measure()) for name, measure in self.measures(logits, examples).items()}

    def choose_metric(self, asked: str) -> None:
        """Report `asked`, if there is one, and choose by it. One that cannot be computed is refused now."""
        for examples in (self.val, self.test) if asked else ():
            nothing = torch.zeros(1, self.out_channels).expand(len(examples) * self.seeds_each, -1)
            if len(examples) and asked not in (names := self.measures(nothing, examples)):
                raise UserError(f"--metric {asked} does not apply to {self.dataset.label}; choose {', '.join(names)}")
            self.metric = self.metric if asked == self.metric.replace("-", "_") else asked

    def baselines(self, train: Tensor, table_of: Callable[[Tensor], np.ndarray]) -> Baselines:
        """They learn from the examples `train`. `table_of` gives some examples' features and neighbours' means."""
        return {}

    @abstractmethod
    def predictions(self, logits: Tensor) -> Columns:
        """The columns of `predictions.csv`, from the outputs of all nodes. A task's own options are keywords."""

    def embeddings(self, hidden: Tensor, logits: Tensor) -> Tensor:
        """Each node's vector, from its last hidden layer and its output."""
        return hidden

    @property
    def ids(self) -> Sequence[Any]:
        """The user's own, or else the nodes' numbers."""
        return range(self.dataset.graph.num_nodes) if self.dataset.ids is None else self.dataset.ids

    def answered(self, logits: Tensor) -> tuple[Sequence[Any], Tensor]:
        """The ids and the outputs of the nodes that predictions are for: with two sides, those that had labels."""
        if not (sides := self.dataset.schema["sides"]):
            return self.ids, logits
        nodes = self.dataset.nodes_of(*sides)
        return self.ids[nodes.start : nodes.stop], logits[nodes.start : nodes.stop]


def sample_of(values: Tensor, most: int, seed: int) -> Tensor:
    """At most so many, in their order."""
    return values[torch.randperm(len(values), generator=torch.Generator().manual_seed(seed))[:most].sort().values]
