"""A tenth of the nodes have noise for features. How often does each sampler draw them, and at what cost?"""

from dataclasses import replace

import torch
from torch import Tensor

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.experiments import report
from thanos_gnn.harness.experiments.draws import approximation_error, require_sampled_first_layer, share_of_draws
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import scores, settings_of, trainer_of
from thanos_gnn.harness.presets import dataset_of
from thanos_gnn.harness.results import plotting

DATASETS = ["amazon-computers", "chameleon", "cora"]
SAMPLERS = ["graphsage", "bandit", "thanos", "normalized", "normalized-sharp"]
MAGNITUDES = [20, 0, 5]
SHARE = 0.1
_LONGER = {"amazon-computers": {"epochs": 20}}
"""A policy needs more visits to a node than the model needs epochs."""
_PANELS = {
    "corrupted_share": "corrupted share of draws",
    "relative_error": "relative approximation error",
    "sampled": "test score, sampled inference",
    "exact": "test score, exact inference",
}


def corrupt(dataset: Dataset, magnitude: float, seed: int) -> tuple[Dataset, Tensor]:
    """Replace the features of `SHARE` of the nodes with Gaussian noise, `magnitude` times the features' root mean
    square. Also returns the mask of those nodes. Magnitude 0 marks the same nodes and leaves them as they are."""
    generator = torch.Generator().manual_seed(seed)
    x, count = dataset.x.clone(), round(SHARE * len(dataset.x))
    marked = torch.randperm(len(x), generator=generator) < count
    if magnitude:
        x[marked] = magnitude * x.square().mean().sqrt() * torch.randn(count, x.shape[1], generator=generator)
    return replace(dataset, x=x), marked


def run(request: Request) -> None:
    require_sampled_first_layer(request)

    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job, **_LONGER.get(job["dataset"], {}))
        dataset, marked = corrupt(dataset_of(settings), job["magnitude"], job["seed"])
        trainer = trainer_of(dataset, settings)
        row = scores(trainer) | approximation_error(trainer)
        choosing = dataset.train[dataset.graph.degrees[dataset.train] > settings.fanouts[0]]
        row["corrupted_share"] = share_of_draws(trainer.sampler, dataset.train, marked)
        row["corrupted_share_with_choice"] = share_of_draws(trainer.sampler, choosing, marked)
        return [row]

    jobs = grid(magnitude=MAGNITUDES, dataset=request.datasets or DATASETS, seed=range(request.seeds), sampler=SAMPLERS)
    table = report.labelled(collect(request, "corruption", jobs, trial))
    keys = ["dataset", "magnitude"]
    table = table.sort_values(keys, kind="stable")

    change = table["relative_error"] / report.baseline(table, keys, "relative_error") - 1
    draws = {
        "corrupted share": (table["corrupted_share"], report.number(".3f")),
        "where D > k": (table["corrupted_share_with_choice"], report.number(".3f")),
        "relative error": (table["relative_error"], report.number(".2f")),
        "against graphsage (%)": (change, report.difference(report.number("+.0f", 100), "worse", "better")),
    }
    tables = {
        "The training nodes' draws after the last epoch. Magnitude 0 is the clean graph.": draws,
        "GCN's test score in percent.": report.score_columns(table, keys),
    }
    lines = {caption: report.summary(table, [*keys, "sampler"], columns) for caption, columns in tables.items()}
    report.write_tables(request.out / "corruption.md", lines)

    height = table["dataset"].nunique()
    with plotting(request.out / "corruption.png", 13, 0.6 + 2.8 * height) as figure:
        panels = figure.subplots(height, len(_PANELS), squeeze=False)
        for line, (dataset, rows) in zip(panels, table.groupby("dataset"), strict=True):
            for axes, (column, title) in zip(line, _PANELS.items(), strict=True):
                report.curves(axes, rows, "magnitude", column)
                axes.set(xlabel="magnitude of the noise (0: clean)", ylabel=title, xticks=sorted(MAGNITUDES))
                axes.set_title(dataset, parse_math=False, fontsize=10)
        report.legend(figure)
