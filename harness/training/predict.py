"""Using the best epoch of a finished run."""

import csv
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from thanos_gnn.harness.reporting.files import replacing
from thanos_gnn.harness.training.checkpoint import Checkpoint
from thanos_gnn.harness.training.presets import dataset_of
from thanos_gnn.harness.training.registry import build_trainer
from thanos_gnn.harness.training.trainer import Trainer


def load_run(run: Path, **moved: Any) -> Trainer:
    """A trainer that holds the best model of `run`. `moved` may name another `dataset`, `device` and so on."""
    saved = Checkpoint.load(run)
    settings = replace(replace(saved.settings, device="auto", backend="auto"), **moved)
    trainer = build_trainer(dataset_of(settings, saved.schema), settings)
    trainer.model.load_state_dict(saved.history.best_model)
    return trainer


def predict(run: Path, out: Path, **moved: Any) -> None:
    trainer = load_run(run, **moved)
    columns = trainer.task.predictions(trainer.logits().float().cpu())
    with replacing(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(chain([columns], zip(*columns.values(), strict=True)))
