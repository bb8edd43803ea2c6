"""All that the loop and the trainers know of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.training.settings import Settings


class Task(ABC):
    """Owns the seeds, the loss, the metric and the predictions. *Examples* are numbered, and by default are nodes.

    `logits` are always the model's outputs for the `seeds` of the examples beside them.
    """

    seeds_each = 1
    """How many seeds an example has."""
    metric: str
    """The name of `score`."""
    out_channels: int
    """The width of the model's output."""

    def __init__(self, dataset: Dataset, settings: Settings, device: torch.device) -> None:
        self.dataset, self.y = dataset, dataset.y.to(device)
        self.train, self.val, self.test = (ids.to(device) for ids in (dataset.train, dataset.val, dataset.test))

    def seeds(self, examples: Tensor) -> Tensor:
        """The nodes whose outputs these examples need. An example of -1 is padding, as are its seeds."""
        return examples

    @abstractmethod
    def losses(self, logits: Tensor, examples: Tensor) -> Tensor:
        """One an example, and finite for padding. This must not wait for the device."""

    @abstractmethod
    def score(self, logits: Tensor, examples: Tensor) -> float:
        """The higher, the better."""

    @abstractmethod
    def predictions(self, logits: Tensor) -> dict[str, Sequence[Any]]:
        """The columns of `predictions.csv`, from the outputs of all nodes."""
