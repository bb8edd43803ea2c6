"""`thanos-gnn predict`: every node's class from a run's best epoch."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from thanos_gnn.harness.checkpoint import Checkpoint
from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.files import replacing
from thanos_gnn.harness.presets import dataset_of
from thanos_gnn.harness.trainer import Trainer
from thanos_gnn.harness.training import build_trainer


def load_run(run: Path, **moved: Any) -> Trainer:
    """A trainer that holds the best model of `run`. `moved` may name another `dataset`, `device` and so on."""
    saved = Checkpoint.load(run)
    settings = replace(replace(saved.settings, device="auto", backend="auto"), **moved)
    trainer = build_trainer(dataset_of(settings, saved.schema), settings)
    trainer.model.load_state_dict(saved.history.best_model)
    return trainer


def predict(run: Path, out: Path, **moved: Any) -> None:
    trainer = load_run(run, **moved)
    dataset = trainer.dataset
    predictions, confidences = _decide(trainer.logits().float().cpu(), dataset)
    ids = range(len(predictions)) if dataset.ids is None else dataset.ids
    with replacing(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "prediction", "confidence"])
        writer.writerows(zip(ids, predictions, (f"{c:.6f}" for c in confidences.tolist()), strict=True))


def _decide(logits: Tensor, dataset: Dataset) -> tuple[list[str], Tensor]:
    """With several labels, they are joined by |, and the confidence is that of the least certain yes or no."""
    if not dataset.multilabel:
        confidences, classes = logits.softmax(1).max(1)
        return [dataset.classes[number] for number in classes.tolist()], confidences
    rows = (logits > 0).tolist()
    joined = ["|".join(name for name, on in zip(dataset.classes, row, strict=True) if on) for row in rows]
    return joined, logits.abs().amin(1).sigmoid()
