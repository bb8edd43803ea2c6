"""The one way that experiments train: from a job to its settings, and from those to scores."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd
from torch import Tensor

from thanos_gnn.harness.datasets import DATASETS, Dataset
from thanos_gnn.harness.devices import synchronize
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.experiments.runner import Request, Row
from thanos_gnn.harness.training import Settings, Trainer, TrainingLog, build_trainer, dataset_of, resolve, run_epochs
from thanos_gnn.harness.training.settings import flag
from thanos_gnn.harness.training.tasks.task import ERRORS
from thanos_gnn.sampler import StepSizeWarning

_NORMALIZED = {"sampler": "thanos", "reward": "normalized", "restart_every": 1000}
VARIANTS: dict[str, dict[str, Any]] = {
    "vanilla": {"sampler": "vanilla"},
    "graphsage": {"sampler": "graphsage"},
    "shared": {"sampler": "shared"},
    "cluster": {"sampler": "cluster"},
    "bandit": {"sampler": "bandit"},
    "thanos": {"sampler": "thanos", "reward": "paper"},
    # These two keep one setting on every graph. The first is the loader's default.
    "normalized": _NORMALIZED | {"gamma": 0.4, "eta": 0.1},
    "normalized-sharp": _NORMALIZED | {"gamma": 0.1, "eta": 0.3},
    "exact-first-layer": {"sampler": "graphsage", "exact_first_layer": True},
    "history": {"sampler": "graphsage", "history": True},
    "agreement": {"sampler": "agreement"},
    "agreement-history": {"sampler": "agreement", "history": True},
    "compatibility-history": {"sampler": "agreement", "compatibility": True, "history": True},
}
SAMPLERS = ["vanilla", "graphsage", "cluster", "bandit", "thanos", "normalized"]
OURS = ["history", "agreement", "agreement-history", "compatibility-history"]
FIELDS = {"grarf": "learned", "grarf-random": "random", "grarf-none": "none", "grarf-agreement": "agreement"}
"""The `model` of a job may be one of these forms of GRARF."""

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


def refuse(request: Request, *names: str, because: str = "") -> None:
    """Options that the experiment has no use for, by default `because` it sets them itself."""
    given = request.given | {"dataset": request.datasets or False}
    for name in names:
        if given.get(name, False) is not False:
            raise UserError(f"this experiment {because or f'sets {flag(name)} itself'}; leave out {flag(name)}")


def settings_of(request: Request, job: Row, **chosen: Any) -> Settings:
    """The user's settings, over those that the experiment has `chosen`, over the presets. The job names the rest.

    A job with a `sampler`, which is one of `VARIANTS`, compares samplers and so gets the quick settings.
    """
    name, variant = job["dataset"], VARIANTS[job["sampler"]] if "sampler" in job else {}
    quick = QUICK | {"epochs": _EPOCHS[name]} if variant and name in _EPOCHS else {}
    fixed: Row = {key: job[key] for key in ("dataset", "model", "seed", "max_field_size") if key in job}
    fixed |= {key: variant[key] for key in ("sampler", "reward") if key in variant}
    if job.get("model") in FIELDS:
        fixed |= {"model": "grarf", "field": FIELDS[job["model"]]}
    return resolve(**quick | variant | chosen | request.given | fixed)


def applies(request: Request, job: Row) -> bool:
    """Whether the job's `sampler` can go with its model and the user's options, and adds something to those."""
    if any(
        request.given.get(option) for option in ("history", "exact_first_layer") if option in VARIANTS[job["sampler"]]
    ):
        return False
    try:
        settings_of(request, job)
    except UserError:
        return False
    return True


def trainer_of(dataset: Dataset, settings: Settings) -> Trainer:
    # The paper's step sizes are run as published, whatever `stats` would advise.
    warnings.simplefilter("ignore", StepSizeWarning)
    if settings.metric in ERRORS:
        raise UserError(f"these tables show percentages, which --metric {settings.metric} is not; use r2")
    trainer = build_trainer(dataset, settings)
    task, is_named = trainer.task, dataset.name in DATASETS.keys() - {"tolokers"} or dataset.synthetic
    if task.metric in ERRORS:
        task.choose_metric("r2")
    elif is_named and settings.task == "classes" and task.metric == "roc_auc" and not settings.metric:
        task.choose_metric("accuracy")  # as the papers report
    elif task.reported != task.metric:
        task.choose_metric(task.reported)
    return trainer


def trainer_for(request: Request, job: Row, **chosen: Any) -> Trainer:
    """On the job's data set as it is."""
    settings = settings_of(request, job, **chosen)
    return trainer_of(dataset_of(settings), settings)


def timed_trainer(settings: Settings) -> tuple[Trainer, float]:
    """With the seconds that its set-up took. Another runs first, so that no time holds an import or a compilation."""
    first = trainer_of(dataset := dataset_of(settings), settings)
    first.step(first.start_epoch(0)[0][:2])
    if first.sampler.attention is not None:
        first.observe()
    del first
    start = time.perf_counter()
    trainer = trainer_of(dataset, settings)
    synchronize(trainer.device)
    return trainer, time.perf_counter() - start


def checkpoints(
    trainer: Trainer, history: TrainingLog, every: int = 0, after_step: Callable[[Tensor], None] = lambda loss: None
) -> Iterator[Row]:
    """Train, and pause with the record of every so many epochs, by default a fifth of them, and of the last."""
    every = every or math.ceil(trainer.settings.epochs / _SCORINGS)
    return (record for record in run_epochs(trainer, history, every, after_step) if "val_score" in record)


def scores(trainer: Trainer, history: TrainingLog | None = None) -> Row:
    """Train. Each way of inference, `exact` and `sampled`, is tested at its own best validation epoch."""
    task, history = trainer.task, history or TrainingLog()

    best = {"sampled_val": -math.inf}
    for epoch in (record["epoch"] for record in checkpoints(trainer, history)):
        if (val := task.score(trainer.sampled_logits_of(task.val, 2 * epoch), task.val)) > best["sampled_val"]:
            test = task.reported_score(trainer.sampled_logits_of(task.test, 2 * epoch + 1), task.test)
            best = {"sampled": test, "sampled_val": val, "sampled_epoch": epoch}
    return {
        "exact": history.best["test_score"],
        "exact_val": history.best["val_score"],
        "exact_epoch": history.best["epoch"],
        **best,
        "feature_nodes": sum(record["feature_nodes"] for record in history.epochs) / len(history.epochs),
        "backend": trainer.sampler.backend,
    }


def labelled(table: pd.DataFrame) -> pd.DataFrame:
    """With generated data sets marked as such."""
    marked = {name: f"{name} (synthetic)" for name, entry in DATASETS.items() if entry.synthetic}
    return table.replace({"dataset": marked})
