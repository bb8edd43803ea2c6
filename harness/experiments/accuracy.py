"""Test score of GCN and GAT under every sampler, with exact and with sampled inference."""

import pandas as pd

from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import (
    OURS,
    SAMPLERS,
    applies,
    labelled,
    scores,
    settings_of,
    trainer_for,
)
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.training import resolve

DATASETS = ["chameleon", "squirrel", "chameleon-filtered", "squirrel-filtered", "cora", "amazon-computers"]
_SLOWER = (1, 3, 10)
"""Each sampler tries the usual learning rate divided by these."""
_RUN = ["dataset", "model", "sampler"]


def run(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        trainer = trainer_for(request, job, lr=job["lr"])
        return [scores(trainer) | {"entropy_ratio": trainer.sampler.stats().get("entropy_ratio")}]

    first = resolve(**request.given)  # a mistake in the options is named, and does not just leave nothing to run
    models = ["gcn"] if first.precomputes else ["gcn", "gat"]
    runs = grid(dataset=request.datasets or DATASETS, seed=range(request.seeds), model=models, sampler=SAMPLERS + OURS)
    divisors = _SLOWER[:1] if "lr" in request.given else _SLOWER
    jobs = [run | {"lr": settings_of(request, run).lr / by} for run in runs if applies(request, run) for by in divisors]
    table = collect(request, "accuracy", jobs, trial)
    table = labelled(table.merge(best_rates(table)))

    columns = summaries.score_columns(table, ["dataset", "model"])
    columns |= summaries.score_columns(table, ["dataset", "model"], "vanilla")
    columns["entropy ratio"] = table["entropy_ratio"], summaries.formatted(".3f")
    summaries.publish_means(request.out / "accuracy.md", table, _RUN, {"Test score in percent.": columns})
    plots.plot_scores(request.out / "accuracy.png", table, ["model", "dataset"])


def best_rates(table: pd.DataFrame) -> pd.DataFrame:
    """For each run and seed, the `lr` with the best validation scores. One seed's are test nodes under another."""
    keys = [*_RUN, "seed"]
    best = table.assign(val=table["exact_val"] + table["sampled_val"]).groupby(keys, sort=False)["val"].idxmax()
    return table.loc[best, [*keys, "lr"]]
