"""Classifying nodes, with one label a node or several."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.tasks.task import Task


class Classes(Task):
    def __init__(self, dataset: Dataset, settings: Settings, device: torch.device) -> None:
        super().__init__(dataset, settings, device)
        self.metric, self.out_channels = metric(self.y), dataset.num_classes

    def losses(self, logits: Tensor, examples: Tensor) -> Tensor:
        return losses(logits, self.y[examples])

    def score(self, logits: Tensor, examples: Tensor) -> float:
        return score(logits, self.y[examples])

    def predictions(self, logits: Tensor) -> dict[str, Sequence[Any]]:
        """Several labels are joined by |, and their confidence is that of the least certain yes or no."""
        ids, classes = self.dataset.ids, self.dataset.classes
        if self.dataset.multilabel:
            rows, confidences = (logits > 0).tolist(), logits.abs().amin(1).sigmoid()
            names = ["|".join(name for name, on in zip(classes, row, strict=True) if on) for row in rows]
        else:
            confidences, numbers = logits.softmax(1).max(1)
            names = [classes[number] for number in numbers.tolist()]
        return {
            "id": range(len(names)) if ids is None else ids,
            "prediction": names,
            "confidence": [f"{confidence:.6f}" for confidence in confidences.tolist()],
        }


def losses(logits: Tensor, y: Tensor) -> Tensor:
    """The cross-entropy of each node."""
    if y.dim() == 1:
        return nn.functional.cross_entropy(logits, y, reduction="none", ignore_index=-1)
    return nn.functional.binary_cross_entropy_with_logits(logits, y, reduction="none").mean(1)


def metric(y: Tensor) -> str:
    return "accuracy" if y.dim() == 1 else "micro-f1"


def score(logits: Tensor, y: Tensor) -> float:
    """Micro-F1, which with one label a node is accuracy."""
    y = y.to(logits.device)
    if y.dim() == 1:
        return int((logits.argmax(1) == y).sum()) / len(y)
    said, true = logits > 0, y > 0
    return 2 * int((said & true).sum()) / max(int(torch.count_nonzero(said) + true.sum()), 1)
