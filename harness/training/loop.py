"""The epoch loop: train, score by exact inference, and keep the best validation epoch."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.harness.devices import synchronize
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training.trainer import Trainer


@dataclass
class History:
    """A run so far."""

    epochs: list[dict[str, Any]] = field(default_factory=list)
    """Each epoch's `epoch` (from 1), `loss`, `seconds` of training and mean `feature_nodes` a step, and
    where it was scored its `val_score` and `test_score`."""
    best: dict[str, Any] = field(default_factory=dict)
    """The first of them with the highest `val_score`."""
    best_model: dict[str, Tensor] = field(default_factory=dict)


def run_epochs(
    trainer: Trainer, history: History, score_every: int = 1, after_step: Callable[[Tensor], None] = lambda loss: None
) -> Iterator[dict[str, Any]]:
    """Train on from the end of `history`, adding each epoch's record to it and then yielding that record.

    `after_step` is called with each step's loss.
    """
    task, last = trainer.task, trainer.settings.epochs
    for epoch in range(len(history.epochs) + 1, last + 1):
        start, read = time.perf_counter(), int(trainer.feature_nodes)
        batches = trainer.start_epoch(epoch)
        total = torch.zeros((), device=trainer.device)
        for loss in trainer.train_on(batches):
            total += loss
            after_step(loss)
        synchronize(trainer.device)
        record = {
            "epoch": epoch,
            "loss": float(total) / len(batches),
            "seconds": time.perf_counter() - start,
            "feature_nodes": (int(trainer.feature_nodes) - read) / len(batches),
        }
        if not total.isfinite():
            raise UserError(f"the loss became {float(total)} in epoch {epoch}; lower --lr or scale the features")
        if epoch % score_every == 0 or epoch == last:
            seeds = [task.seeds(task.val), task.seeds(task.test)]
            val, test = trainer.exact_logits(torch.cat(seeds)).split([*map(len, seeds)])
            record |= {"val_score": task.score(val, task.val), "test_score": task.score(test, task.test)}
            if record["val_score"] > history.best.get("val_score", -math.inf):
                history.best = record
                history.best_model = {k: v.to("cpu", copy=True) for k, v in trainer.model.state_dict().items()}
        history.epochs.append(record)
        yield record


def fit(trainer: Trainer, score_every: int = 1) -> History:
    """Run every epoch."""
    history = History()
    for _ in run_epochs(trainer, history, score_every):
        pass
    return history
