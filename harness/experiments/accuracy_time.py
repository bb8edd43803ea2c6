"""Test score against the time spent on set-up and training, epoch by epoch."""

from itertools import accumulate

from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import applies, checkpoints, labelled, settings_of, timed_trainer
from thanos_gnn.harness.reporting import plots
from thanos_gnn.harness.training import TrainingLog

DATASETS = ["squirrel", "amazon-computers"]
SAMPLERS = ["vanilla", "graphsage", "thanos", "history"]


def run(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        trainer, setup = timed_trainer(settings_of(request, job))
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
    across = {"xscale": "log", "xlabel": "seconds of set-up and training"}
    plots.plot_curves(request.out / "accuracy-time.png", table, "seconds", {"exact": "GCN's test score (%)"}, **across)
