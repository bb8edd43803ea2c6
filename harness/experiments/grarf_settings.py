"""What the GRARF experiments share: the baselines' settings, and their authors' ways of training."""

from dataclasses import replace
from typing import Any

from torch import nn

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.experiments.runner import Request, Row
from thanos_gnn.harness.experiments.trials import checkpoints, settings_of, trainer_of
from thanos_gnn.harness.training import Trainer, TrainingLog, dataset_of
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.models.sparse import SparseRows, compact
from thanos_gnn.sampler import Features

CITATIONS = ("cora", "citeseer", "pubmed")
DATASETS = [*CITATIONS, "humloc", "github"]
BASELINES = ("gcn", "gat", "sage", "gin", "mixhop")
NAMES = {
    "gcn": "GCN",
    "gat": "GAT",
    "sage": "GraphSAGE",
    "gin": "GIN",
    "mixhop": "MixHop",
    "grarf": "GRARF",
    "grarf-agreement": "GRARF, fields by agreement",
    "grarf-random": "GRARF, random fields",
    "grarf-none": "GRARF, no field",
}
_SCORINGS = 20
"""How often a run is scored, at most."""


def baseline_choices(dataset: str, model: str) -> list[Row]:
    """The settings that validation chooses among. Where the authors' apply as they are, there is no choice."""
    hops = 4 if model == "mixhop" else 2
    exact = {"sampler": "vanilla", "fanouts": (-1,) * hops, "batch_size": 2**20, "lr": 0.01, "weight_decay": 5e-4}
    wide: Row = {"hidden": 60 if model == "mixhop" else 128} | ({"heads": 8, "hidden": 64} if model == "gat" else {})
    if dataset not in (*CITATIONS, "humloc"):
        sampled = {"sampler": "graphsage", "fanouts": (10, 3, 2, 2)[:hops], "batch_size": 512, "epochs": 3}
        return [sampled | wide | {"lr": lr, "dropout": 0.5} for lr in (0.01, 0.002)]
    if dataset == "humloc":
        return [exact | wide | {"epochs": 200, "weight_decay": 0.0, "dropout": rate} for rate in (0.1, 0.5)]
    if model == "gcn":
        return [exact | {"hidden": 16, "epochs": 200, "dropout": 0.5, "input_dropout": 0.5}]
    if model == "gat":
        dropouts = dict.fromkeys(("dropout", "input_dropout", "attention_dropout"), 0.6)
        steps = {"lr": 0.01, "weight_decay": 1e-3} if dataset == "pubmed" else {"lr": 0.005}
        return [exact | wide | dropouts | steps | {"epochs": 300}]
    epochs, decays = (150, (5e-4, 2e-3)) if model == "mixhop" else (60, (5e-4, 5e-3))
    rates = (0.5, 0.9) if (dataset, model) == ("pubmed", "mixhop") else (0.5,)
    return [
        exact | wide | {"epochs": epochs, "dropout": rate, "input_dropout": 0.7, "weight_decay": decay}
        for rate in rates
        for decay in decays
    ]


def trained(request: Request, job: Row, dataset: Dataset | None = None, **chosen: Any) -> tuple[Trainer, Row]:
    """A trainer that holds its best model, and a row with that model's scores. By default the job names the data."""
    settings = settings_of(request, job, **chosen)
    dataset = dataset or dataset_of(settings)
    if settings.model != "grarf" and settings.dataset in CITATIONS:  # as the baselines' authors do
        dataset = replace(dataset, x=nn.functional.normalize(dataset.x, p=1))
    trainer, history = trainer_of(dataset, settings), TrainingLog()
    if settings.model != "grarf":
        skip_zeros(trainer)
    list(checkpoints(trainer, history, max(settings.epochs // _SCORINGS, 1)))
    trainer.model.load_state_dict(history.best_model)
    scores = {name: history.best[name] for name in ("val_score", "test_score")}
    return trainer, {"label": dataset.label} | scores | {"best_epoch": history.best["epoch"]}


def skip_zeros(trainer: Any) -> None:
    """Feed a baseline sparse rows, if its features are mostly 0. It computes the same function, much faster."""
    model = trainer.model
    if trainer.features.direct is None or model.exact_first_layer or model.hidden_channels >= model.in_channels:
        return
    rows = compact(trainer.x, get_backend(trainer.settings.backend, trainer.device))
    if isinstance(rows, SparseRows):
        trainer.x, trainer.features = rows, Features(rows, trainer.device)
        trainer.captured = None  # sparse rows read their sizes back
