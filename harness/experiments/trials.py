"""The samplers that experiments compare, and one scored run of any of them."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.experiments.runner import Request, Row
from thanos_gnn.harness.presets import resolve
from thanos_gnn.harness.scores import score
from thanos_gnn.harness.settings import Settings
from thanos_gnn.harness.trainer import Trainer
from thanos_gnn.harness.training import History, build_trainer, run_epochs
from thanos_gnn.sampler import StepSizeWarning

_NORMALIZED = {"sampler": "thanos", "reward": "normalized", "restart_every": 1000}
VARIANTS: dict[str, dict[str, Any]] = {
    "vanilla": {"sampler": "vanilla"},
    "graphsage": {"sampler": "graphsage"},
    "cluster": {"sampler": "cluster"},
    "bandit": {"sampler": "bandit"},
    "thanos": {"sampler": "thanos", "reward": "paper"},
    # These two keep one setting on every graph. The first is the loader's default.
    "normalized": _NORMALIZED | {"gamma": 0.4, "eta": 0.1},
    "normalized-sharp": _NORMALIZED | {"gamma": 0.1, "eta": 0.3},
    "exact-first-layer": {"sampler": "graphsage", "exact_first_layer": True},
}
SAMPLERS = ["vanilla", "graphsage", "cluster", "bandit", "thanos", "normalized"]

# Small graphs train a narrow model quickly, the same for every sampler. Others keep their presets.
QUICK = {"hidden": 64, "lr": 0.01}
_EPOCHS = {
    "chameleon": 30,
    "squirrel": 15,
    "chameleon-filtered": 20,
    "squirrel-filtered": 20,
    "cora": 100,
    "amazon-computers": 8,
}
_SCORINGS = 5


def settings_of(request: Request, job: Row, **own: Any) -> Settings:
    """The user's settings, over the experiment's `own`, over the presets. The job names the rest."""
    name, variant = job["dataset"], VARIANTS[job["sampler"]]
    quick = QUICK | {"epochs": _EPOCHS[name]} if name in _EPOCHS else {}
    fixed: Row = {key: job[key] for key in ("dataset", "model", "seed") if key in job}
    fixed |= {key: variant[key] for key in ("sampler", "reward") if key in variant}
    return resolve(**quick | variant | own | request.given | fixed)


def trainer_of(dataset: Dataset, settings: Settings) -> Trainer:
    # The paper's step sizes are run as published, whatever `stats` would advise.
    warnings.simplefilter("ignore", StepSizeWarning)
    return build_trainer(dataset, settings)


def checkpoints(trainer: Trainer, history: History) -> Iterator[Row]:
    """Train, and pause at a few evenly spaced epochs, the last among them, with that epoch's record."""
    every = math.ceil(trainer.settings.epochs / _SCORINGS)
    return (record for record in run_epochs(trainer, history, every) if "val_score" in record)


def scores(trainer: Trainer, history: History | None = None) -> Row:
    """Train. Each way of inference, `exact` and `sampled`, is tested at its own best validation epoch."""
    dataset, history = trainer.dataset, history or History()
    best = {"sampled_val": -1.0}
    for record in checkpoints(trainer, history):
        val = score(trainer.sampled_logits(dataset.val, 2 * record["epoch"]), dataset.y[dataset.val])
        if val > best["sampled_val"]:
            test = score(trainer.sampled_logits(dataset.test, 2 * record["epoch"] + 1), dataset.y[dataset.test])
            best = {"sampled": test, "sampled_val": val, "sampled_epoch": record["epoch"]}
    return {
        "exact": history.best["test_score"],
        "exact_val": history.best["val_score"],
        "exact_epoch": history.best["epoch"],
        **best,
        "feature_nodes": sum(record["feature_nodes"] for record in history.epochs) / len(history.epochs),
        "backend": trainer.sampler.backend,
    }
