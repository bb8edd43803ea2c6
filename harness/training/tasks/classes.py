"""Classifying nodes, with one label a node or several."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.harness.training.tasks.rankings import ranking
from thanos_gnn.harness.training.tasks.task import Baselines, Columns, Measures, Task
from thanos_gnn.harness.training.tasks.trees import boosted
from thanos_gnn.sampler.memory import runs_of

_YES = {"1", "1.0", "+1", "true", "yes"}


class Classes(Task):
    def __init__(self, dataset: Dataset, settings: Settings, device: torch.device) -> None:
        super().__init__(dataset, settings, device)
        self.metric, self.out_channels = metric(self.y), dataset.num_classes
        self.weights = (
            _balanced(self.y[self.train], self.out_channels) if settings.class_weights == "balanced" else None
        )
        self.positive = _positive(dataset) if dataset.num_classes == 2 and not dataset.multilabel else None
        """With two classes, the one that average precision looks for."""
        if self.positive is not None and len(self.y[self.val].unique()) == 2:
            self.metric = "roc_auc"  # the most accurate epoch may be one that calls every node the same

    @property
    def reported(self) -> str:
        return "accuracy" if self.metric == "roc_auc" and len(self.y[self.test].unique()) < 2 else self.metric

    def losses(self, logits: Tensor, examples: Tensor) -> Tensor:
        return losses(logits, self.y[examples], self.weights)

    def measures(self, logits: Tensor, examples: Tensor) -> Measures:
        return measures(logits, self.y[examples], self.positive)

    def baselines(self, train: Tensor, table_of: Callable[[Tensor], np.ndarray]) -> Baselines:
        y = self.y[self.train].cpu()
        constant = y.bincount(minlength=self.out_channels).log1p() if y.dim() == 1 else y.mean(0).logit(1e-6)
        trees = boosted(table_of(train), self.y[train].cpu().numpy(), self.out_channels)
        return {
            "constant": lambda asked: constant.expand(len(asked), -1),
            "trees": lambda asked: torch.from_numpy(trees(table_of(asked))),
        }

    def predictions(self, logits: Tensor, probabilities: bool = False) -> Columns:
        """Several labels are joined by |, and their confidence is that of the least certain yes or no."""
        classes, (ids, logits) = self.dataset.classes, self.answered(logits)
        if self.dataset.multilabel:
            rows, confidences = (logits > 0).tolist(), logits.abs().amin(1).sigmoid()
            names = ["|".join(name for name, on in zip(classes, row, strict=True) if on) for row in rows]
        else:
            confidences = _by_runs(lambda rows: rows.softmax(1).amax(1), logits)
            names = [classes[number] for number in logits.argmax(1).tolist()]
        columns: dict[str, Any] = {"id": ids, "prediction": names, "confidence": confidences.numpy()}
        if probabilities:  # in float64, so that the surest nodes do not all tie at 1
            each = logits.double().sigmoid() if self.dataset.multilabel else logits.double().softmax(1)
            columns |= {f"probability_{name}": column.numpy() for name, column in zip(classes, each.T, strict=True)}
        return columns


def _by_runs(function: Callable[[Tensor], Tensor], logits: Tensor) -> Tensor:
    """One value a row. A list of small results would keep the allocator from reusing the large temporaries."""
    out = function(logits[:0]).new_empty(len(logits))
    for run in runs_of(logits):
        out[run] = function(logits[run])
    return out


def _positive(dataset: Dataset) -> int:
    """The class whose name means yes, or else the rarer one."""
    named = [name.lower() in _YES for name in dataset.classes]
    if sum(named) == 1 and "2" not in dataset.classes:
        return named.index(True)
    return int(2 * dataset.y[dataset.train].sum() <= len(dataset.train))


def _balanced(y: Tensor, num_classes: int) -> Tensor:
    """Weights under which the classes count alike: [C], or for several labels [2, C], for each one's no and yes."""
    counts = y.bincount(minlength=num_classes) if y.dim() == 1 else torch.stack([len(y) - y.sum(0), y.sum(0)])
    return len(y) / ((counts > 0).sum(0).clamp(min=1) * counts.clamp(min=1))


def losses(logits: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    """The cross-entropy of each node."""
    if y.dim() == 1:
        return nn.functional.cross_entropy(logits, y, weights, reduction="none", ignore_index=-1)
    weights = None if weights is None else torch.lerp(weights[0], weights[1], y)
    return nn.functional.binary_cross_entropy_with_logits(logits, y, weights, reduction="none").mean(1)


def metric(y: Tensor) -> str:
    return "accuracy" if y.dim() == 1 else "micro-f1"


def score(logits: Tensor, y: Tensor) -> float:
    """Micro-F1, which with one label a node is accuracy."""
    return float(measures(logits, y)["micro_f1"]())


def measures(logits: Tensor, y: Tensor, positive: int | None = None) -> Measures:
    """The rankings are of the `positive` class, or a mean over the classes that some nodes have and some lack."""
    from sklearn import metrics

    outputs, true = logits.detach().float().cpu(), y.cpu().numpy()
    said = (outputs.argmax(1) if true.ndim == 1 else outputs > 0).numpy()
    counts = np.bincount(true, minlength=outputs.shape[1]) if true.ndim == 1 else true.sum(0)
    ranked = [label for label in np.flatnonzero((counts > 0) & (counts < len(true))) if positive in (None, label)]
    # With a single label, scikit-learn would count its noes as a class too.
    counted = [1] if true.ndim == 2 and true.shape[1] == 1 else None

    def f1(average: str) -> float:
        return metrics.f1_score(true, said, labels=counted, average=average, zero_division=0)

    @cache
    def rankings() -> np.ndarray:
        if true.ndim == 2:
            return np.mean([ranking(true[:, label], outputs[:, label].numpy()) for label in ranked], axis=0)
        if positive is not None:
            return np.array(ranking(true == positive, (outputs[:, positive] - outputs[:, 1 - positive]).numpy()))
        totals = _by_runs(lambda rows: rows.double().logsumexp(1), outputs)
        return np.mean([ranking(true == label, (outputs[:, label] - totals).numpy()) for label in ranked], axis=0)

    found: Measures = {"accuracy": lambda: metrics.accuracy_score(true, said)} if true.ndim == 1 else {}
    found |= {"macro_f1": lambda: f1("macro"), "micro_f1": lambda: f1("micro")}
    if ranked:
        found |= {"roc_auc": lambda: rankings()[0], "average_precision": lambda: rankings()[1]}
    return found
