"""Test score of GCN and GAT under every sampler, with exact and with sampled inference."""

import pandas as pd

from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import SAMPLERS, labelled, scores, settings_of, trainer_of
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.reporting.tables import write_tables
from thanos_gnn.harness.training import dataset_of

DATASETS = ["chameleon", "squirrel", "chameleon-filtered", "squirrel-filtered", "cora", "amazon-computers"]
_SLOWER = (1, 3, 10)
"""Each sampler tries the usual learning rate divided by these."""
_RUN = ["dataset", "model", "sampler"]


def run(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job, lr=job["lr"])
        trainer = trainer_of(dataset_of(settings), settings)
        return [scores(trainer) | {"entropy_ratio": trainer.sampler.stats().get("entropy_ratio")}]

    models = ["gcn"] if request.given.get("exact_first_layer") else ["gcn", "gat"]
    runs = grid(dataset=request.datasets or DATASETS, model=models, sampler=SAMPLERS)
    divisors = _SLOWER[:1] if "lr" in request.given else _SLOWER
    tuning = [run | {"seed": 0, "lr": settings_of(request, run).lr / by} for run in runs for by in divisors]
    chosen = best_rates(collect(request, "accuracy", tuning, trial))
    rates = chosen.set_index(_RUN)["lr"]
    jobs = [run | {"seed": seed, "lr": rates[*run.values()]} for seed in range(request.seeds) for run in runs]
    table = labelled(collect(request, "accuracy", jobs, trial).merge(chosen))

    columns = summaries.score_columns(table, ["dataset", "model"])
    columns["entropy ratio"] = table["entropy_ratio"], summaries.number(".3f")
    lines = summaries.summary(table.round({"lr": 6}), [*_RUN, "lr"], columns)
    write_tables(request.out / "accuracy.md", {"Test score in percent.": lines})

    width = table["dataset"].nunique()
    with plots.plotting(request.out / "accuracy.png", 2 + 2.2 * width, 1 + 2.3 * len(models)) as figure:
        panels = figure.subplots(len(models), width, sharey=True, squeeze=False).T.flat
        for axes, ((dataset, model), runs) in zip(panels, table.groupby(["dataset", "model"], sort=False), strict=True):
            plots.score_dots(axes, runs)
            axes.set_title(f"{dataset}\n{model.upper()}, test score (%)", parse_math=False, fontsize=10)
        plots.legend(figure)


def best_rates(table: pd.DataFrame) -> pd.DataFrame:
    """For each data set, model and sampler, the `lr` with the best validation scores on the first seed."""
    first = table[table["seed"] == 0]
    best = first.assign(val=first["exact_val"] + first["sampled_val"]).groupby(_RUN, sort=False)["val"].idxmax()
    return first.loc[best, [*_RUN, "lr"]]
