"""The epoch loop: train, score, and keep the best validation epoch."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.harness.devices import synchronize
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import passing
from thanos_gnn.harness.training.ranks import of_first_rank
from thanos_gnn.harness.training.tasks.task import ERRORS, Task
from thanos_gnn.harness.training.trainer import Trainer


@dataclass
class TrainingLog:
    """A run so far."""

    epochs: list[dict[str, Any]] = field(default_factory=list)
    """Each epoch's `epoch` (from 1), `loss` over all ranks, `seconds` of training and mean `feature_nodes` a step, and
    where it was scored its `val_score`, and `test_score` if that was asked for."""
    best: dict[str, Any] = field(default_factory=dict)
    """The first of them with the best `val_score`, or the last that is within the task's `slack` of that."""
    best_model: dict[str, Tensor] = field(default_factory=dict)
    best_sampler: dict[str, Any] | None = None
    """That epoch's `Trainer.inference_state`."""


def run_epochs(
    trainer: Trainer,
    history: TrainingLog,
    score_every: int = 1,
    after_step: Callable[[Tensor], None] = lambda loss: None,
    test: bool = True,
) -> Iterator[dict[str, Any]]:
    """Train on from the end of `history`, adding each epoch's record to it and then yielding that record.

    It ends early when the settings' `patience` runs out. `after_step` is called with each step's loss.
    Without `test`, only the validation examples are scored.
    """
    task, last = trainer.task, trainer.settings.epochs
    for epoch in range(len(history.epochs) + 1, last + 1):
        if _out_of_patience(trainer, history):
            return
        start, read = time.perf_counter(), int(trainer.feature_nodes)
        batches = trainer.start_epoch(epoch)
        total = torch.zeros((), device=trainer.device)
        with passing(f"epoch {epoch}", len(batches), " steps", trainer.rank == 0) as bar:
            for loss in trainer.train_on(batches):
                total += loss
                after_step(loss)
                bar.update()
        trainer.renew_history()
        if trainer.group is not None:
            dist.all_reduce(total, group=trainer.group)
            total /= trainer.world_size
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
            val, *tested = trainer.logits_of(task.val, task.test) if test else [trainer.validation_logits()]
            for logits in (val, *tested):
                check_finite(logits, epoch)
            record["val_score"] = task.score(val, task.val)
            if test:
                record["test_score"] = task.reported_score(tested[0], task.test)
            trained = [each for each in history.epochs if each["epoch"] * len(batches) >= trainer.least_steps]
            earlier = [merit(task, each) for each in trained if "val_score" in each]
            if not earlier or merit(task, record) > max(earlier) - task.slack:
                history.best = record
                history.best_model = {k: v.to("cpu", copy=True) for k, v in trainer.model.state_dict().items()}
                history.best_sampler = trainer.inference_state()
        history.epochs.append(record)
        yield record


def check_finite(logits: Tensor, epoch: int) -> None:
    if logits.numel() and not torch.stack(logits.aminmax()).isfinite().all():
        raise UserError(f"the model's outputs became NaN in epoch {epoch}; lower --lr or scale the features")


def merit(task: Task, record: dict[str, Any]) -> float:
    """The higher, the better."""
    return -record["val_score"] if task.metric in ERRORS else record["val_score"]


def _out_of_patience(trainer: Trainer, history: TrainingLog) -> bool:
    if not (trainer.settings.patience and history.best):
        return False
    scored = max(record["epoch"] for record in history.epochs if "val_score" in record)
    stop = scored - history.best["epoch"] >= trainer.settings.patience
    # Scores on two GPUs can differ in the last bit, and a rank that went on alone would hang.
    return of_first_rank(stop, trainer.group)


def fit(trainer: Trainer, score_every: int = 1, test: bool = True) -> TrainingLog:
    """Run every epoch."""
    history = TrainingLog()
    for _ in run_epochs(trainer, history, score_every, test=test):
        pass
    return history
