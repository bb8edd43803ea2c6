"""A tenth of the nodes have noise for features. How often does each sampler draw them, and at what cost?"""

from dataclasses import replace

import torch
from torch import Tensor

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.experiments.draws import approximation_error, require_sampled_first_layer, share_of_draws
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import labelled, scores, settings_of, trainer_of
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.reporting.tables import write_tables
from thanos_gnn.harness.training import dataset_of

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
    table = labelled(collect(request, "corruption", jobs, trial))
    keys = ["dataset", "magnitude"]
    table = table.sort_values(keys, kind="stable")

    change = table["relative_error"] / summaries.baseline(table, keys, "relative_error") - 1
    draws = {
        "corrupted share": (table["corrupted_share"], summaries.number(".3f")),
        "where D > k": (table["corrupted_share_with_choice"], summaries.number(".3f")),
        "relative error": (table["relative_error"], summaries.number(".2f")),
        "against graphsage (%)": (change, summaries.difference(summaries.number("+.0f", 100), "worse", "better")),
    }
    tables = {
        "The training nodes' draws after the last epoch. Magnitude 0 is the clean graph.": draws,
        "GCN's test score in percent.": summaries.score_columns(table, keys),
    }
    lines = {caption: summaries.summary(table, [*keys, "sampler"], columns) for caption, columns in tables.items()}
    write_tables(request.out / "corruption.md", lines)

    height = table["dataset"].nunique()
    with plots.plotting(request.out / "corruption.png", 13, 0.6 + 2.8 * height) as figure:
        panels = figure.subplots(height, len(_PANELS), squeeze=False)
        for line, (dataset, rows) in zip(panels, table.groupby("dataset"), strict=True):
            for axes, (column, title) in zip(line, _PANELS.items(), strict=True):
                plots.curves(axes, rows, "magnitude", column)
                axes.set(xlabel="magnitude of the noise (0: clean)", ylabel=title, xticks=sorted(MAGNITUDES))
                axes.set_title(dataset, parse_math=False, fontsize=10)
        plots.legend(figure)
