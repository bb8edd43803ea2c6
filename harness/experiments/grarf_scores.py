"""Micro-F1 of GRARF, of its ablations and of five baselines; and the validation runs behind their settings."""

import json
from typing import Any

import pandas as pd

from thanos_gnn.harness.experiments.grarf_diagnosis import diagnose
from thanos_gnn.harness.experiments.grarf_settings import (
    BASELINES,
    CITATIONS,
    DATASETS,
    NAMES,
    baseline_choices,
    trained,
)
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import refuse
from thanos_gnn.harness.reporting import plots
from thanos_gnn.harness.reporting.summaries import GAIN, formatted, intervals
from thanos_gnn.harness.reporting.tables import publish

PUBLISHED = {"gcn": (81.5, 70.3, 79.0), "gat": (83.0, 72.5, 79.0), "mixhop": (81.9, 71.4, 80.8)}
"""The authors' accuracy on each of `CITATIONS`."""

_START = {"q_head": "linear", "node_vector": "sage", "lr": 0.01, "constructor_lr": 0.001, "dropout": 0.5, "hidden": 64}
_STRUCTURES: list[Row] = [{}, {"q_head": "bilinear"}, {"node_vector": "raw"}]
_FASTER: list[Row] = [{"lr": 0.03}, {"lr": 0.03, "dropout": 0.2}]
_TRIED = {
    # For each data set, the settings that GRARF's tuning starts from, and the changes that it tries.
    "cora": (
        _START | {"input_dropout": 0.8, "weight_decay": 2e-2},
        [*_STRUCTURES, *_FASTER, {"input_dropout": 0.5}, {"constructor_lr": 0.01}],
    ),
    "citeseer": (
        _START | {"input_dropout": 0.5, "weight_decay": 2e-2},
        [*_STRUCTURES, *_FASTER, {"input_dropout": 0.8}, {"weight_decay": 5e-3}],
    ),
    "pubmed": (_START | {"input_dropout": 0.5, "weight_decay": 5e-3}, [*_STRUCTURES, *_FASTER, {"weight_decay": 2e-2}]),
    "humloc": (_START | {"dropout": 0.1, "hidden": 128}, [*_STRUCTURES, {"dropout": 0.5}, {"hidden": 64}]),
}
_TUNING_SEEDS = 2
_PAIRS = [("grarf", "grarf-random"), ("grarf-agreement", "grarf-random"), ("grarf-agreement", "gcn")]


def run(request: Request) -> None:
    refuse(request, "field")
    datasets = request.datasets or DATASETS
    _record_tuning(request, datasets)
    chosen = _choose_baselines(request, datasets)

    def score(job: Row) -> list[Row]:
        return [trained(request, job, **chosen.get((job["dataset"], job["model"]), {}))[1]]

    table = collect(request, "scores", grid(dataset=datasets, seed=range(request.seeds), model=NAMES), score)
    summary = intervals(table.assign(score=100 * table["test_score"]), ["label", "model"], "score")
    _tabulate(summary, request)
    _tabulate_gains(table, request)
    named = table.assign(model=table["model"].map(NAMES))
    plots.plot_scores(request.out / "scores.png", named, ["label"], "model", {"test_score": "micro-F1"})
    diagnose(request, datasets)


def _validate(request: Request, name: str, jobs: list[Row]) -> pd.DataFrame:
    """Run jobs whose `settings` are JSON. No test score is kept."""

    def validate(job: Row) -> list[Row]:
        return [{"val_score": trained(request, job, **json.loads(job["settings"]))[1]["val_score"]}]

    return collect(request, name, jobs, validate)


def _record_tuning(request: Request, datasets: list[str]) -> None:
    """The evidence for GRARF's defaults."""
    jobs = [
        {"dataset": dataset, "model": "grarf", "settings": json.dumps(start | change), "seed": seed}
        for dataset, (start, changes) in _TRIED.items()
        for change in changes
        for seed in range(_TUNING_SEEDS)
        if dataset in datasets
    ]
    if jobs:
        _validate(request, "tuning", jobs)


def _choose_baselines(request: Request, datasets: list[str]) -> dict[tuple[str, str], Row]:
    choices = {(dataset, model): baseline_choices(dataset, model) for dataset in datasets for model in BASELINES}
    jobs = [
        {"dataset": dataset, "model": model, "settings": json.dumps(choice), "seed": 0}
        for (dataset, model), among in choices.items()
        for choice in among
        if len(among) > 1
    ]
    table = _validate(request, "baseline-tuning", jobs)
    best = table.loc[table.groupby(["dataset", "model"])["val_score"].idxmax()]
    return {key: among[0] for key, among in choices.items()} | {
        (row.dataset, row.model): json.loads(row.settings) for row in best.itertuples()
    }


def _tabulate(summary: pd.DataFrame, request: Request) -> None:
    cells = {(row.label, row.model): row for row in summary.itertuples()}

    def cell(label: str, model: str) -> str:
        found: Any = cells.get((label, model))
        if found is None:
            return ""
        text = formatted(".1f")(found.mean, found.half_width)
        if model in PUBLISHED and label in CITATIONS:
            text += f" ({found.mean - PUBLISHED[model][CITATIONS.index(label)]:+.1f} on published)"
        elif model == "grarf" and (label, "gcn") in cells:
            text += f" ({found.mean - cells[label, 'gcn'].mean:+.1f} on GCN)"
        return text

    labels = summary["label"].unique()
    rows = [{"Model": name} | {label: cell(label, model) for label in labels} for model, name in NAMES.items()]
    title = f"Test micro-F1 in per cent: mean and 95 % interval over {summary['count'].min()} seeds"
    publish(request.out / "scores.md", {f"{title}.": rows})


def _tabulate_gains(table: pd.DataFrame, request: Request) -> None:
    scores = table.pivot_table("test_score", ["label", "seed"], "model", sort=False)
    rows = []
    for model, other in _PAIRS:
        gains = intervals(scores.assign(gain=scores[model] - scores[other]).reset_index(), ["label"], "gain")
        cells = {row.label: GAIN(row.mean, row.half_width) for row in gains.itertuples()}
        rows.append({"Model": NAMES[model], "Against": NAMES[other]} | cells)
    publish(request.out / "gains.md", {"Gains in test micro-F1, seed by seed: mean and 95 % interval.": rows})
