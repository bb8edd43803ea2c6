"""Test score against the time spent on set-up and training, epoch by epoch."""

from itertools import accumulate

from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import applies, checkpoints, labelled, settings_of, timed_trainer
from thanos_gnn.harness.reporting import plots
from thanos_gnn.harness.training import TrainingLog, dataset_of

DATASETS = ["squirrel", "amazon-computers"]
SAMPLERS = ["vanilla", "graphsage", "thanos", "history"]


def run(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job)
        trainer, setup = timed_trainer(dataset_of(settings), settings)
        records = list(checkpoints(trainer, TrainingLog(), every=1))
        totals = accumulate(record["seconds"] for record in records)
        return [
            {"epoch": record["epoch"], "seconds": setup + total, "exact": record["test_score"]}
            for record, total in zip(records, totals, strict=True)
        ]

    jobs = grid(dataset=request.datasets or DATASETS, seed=range(request.seeds), sampler=SAMPLERS)
    table = labelled(collect(request, "accuracy-time", [job for job in jobs if applies(request, job)], trial))
    table["seconds"] = table.groupby(["dataset", "sampler", "epoch"])["seconds"].transform("median")
    table["exact"] *= 100
    width = table["dataset"].nunique()
    with plots.plotting(request.out / "accuracy-time.png", 1 + 4 * width, 3.6) as figure:
        panels = figure.subplots(1, width, squeeze=False).flat
        for axes, (dataset, rows) in zip(panels, table.groupby("dataset", sort=False), strict=True):
            plots.curves(axes, rows, "seconds", "exact")
            axes.set(xscale="log", xlabel="seconds of set-up and training", ylabel="GCN's test score (%)")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set_title(dataset, parse_math=False, fontsize=10)
        plots.legend(figure)
