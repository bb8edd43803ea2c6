"""Test score of GCN and GAT under every sampler, with exact and with sampled inference."""

import pandas as pd

from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import OURS, SAMPLERS, applies, labelled, scores, settings_of, trainer_of
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.reporting.tables import publish
from thanos_gnn.harness.training import dataset_of, resolve

DATASETS = ["chameleon", "squirrel", "chameleon-filtered", "squirrel-filtered", "cora", "amazon-computers"]
_SLOWER = (1, 3, 10)
"""Each sampler tries the usual learning rate divided by these."""
_RUN = ["dataset", "model", "sampler"]


def run(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job, lr=job["lr"])
        trainer = trainer_of(dataset_of(settings), settings)
        return [scores(trainer) | {"entropy_ratio": trainer.sampler.stats().get("entropy_ratio")}]

    first = resolve(**request.given)  # a mistake in the options is named, and does not just leave nothing to run
    models = ["gcn"] if first.precomputes else ["gcn", "gat"]
    runs = grid(dataset=request.datasets or DATASETS, seed=range(request.seeds), model=models, sampler=SAMPLERS + OURS)
    divisors = _SLOWER[:1] if "lr" in request.given else _SLOWER
    jobs = [run | {"lr": settings_of(request, run).lr / by} for run in runs if applies(request, run) for by in divisors]
    table = collect(request, "accuracy", jobs, trial)
    table = labelled(table.merge(best_rates(table)))

    columns = summaries.score_columns(table, ["dataset", "model"])
    columns["exact, against vanilla"], columns["sampled, against vanilla"] = (
        (table[way] - summaries.baseline(table, ["dataset", "model"], way, "vanilla"), summaries.GAIN)
        for way in ("exact", "sampled")
    )
    columns["entropy ratio"] = table["entropy_ratio"], summaries.number(".3f")
    lines = summaries.summary(table, _RUN, columns)
    publish(request.out / "accuracy.md", {"Test score in percent.": lines})

    width = table["dataset"].nunique()
    with plots.plotting(request.out / "accuracy.png", 2 + 2.2 * width, 1 + 2.3 * len(models)) as figure:
        panels = figure.subplots(len(models), width, sharey="row", squeeze=False).T.flat
        for axes, ((dataset, model), runs) in zip(panels, table.groupby(["dataset", "model"], sort=False), strict=True):
            plots.score_dots(axes, runs)
            axes.set_title(f"{dataset}\n{model.upper()}, test score (%)", parse_math=False, fontsize=10)
        plots.legend(figure)


def best_rates(table: pd.DataFrame) -> pd.DataFrame:
    """For each run and seed, the `lr` with the best validation scores. One seed's are test nodes under another."""
    keys = [*_RUN, "seed"]
    best = table.assign(val=table["exact_val"] + table["sampled_val"]).groupby(keys, sort=False)["val"].idxmax()
    return table.loc[best, [*keys, "lr"]]
