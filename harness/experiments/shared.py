"""What shared draws do to the score, and to the nodes that a step reads, on graphs dense enough for them to matter."""

from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import labelled, scores, settings_of, trainer_of
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.reporting.tables import publish
from thanos_gnn.harness.training import dataset_of

DATASETS = ["squirrel", "amazon-computers", "tolokers"]
SETTINGS = {"model": "sage", "fanouts": (10, 10), "hidden": 64, "lr": 0.01, "epochs": 10}


def run(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job, **SETTINGS)
        trainer = trainer_of(dataset_of(settings), settings)
        return [scores(trainer) | {"metric": trainer.task.metric}]

    jobs = grid(dataset=request.datasets or DATASETS, seed=range(request.seeds), sampler=["graphsage", "shared"])
    table = labelled(collect(request, "shared", jobs, trial))
    share = table["feature_nodes"] / summaries.baseline(table, ["dataset"], "feature_nodes")
    columns = summaries.score_columns(table, ["dataset"]) | {
        "nodes a batch": (table["feature_nodes"], summaries.number(".0f")),
        "share of graphsage's": (share, summaries.number(".3f")),
    }
    lines = summaries.summary(table, ["dataset", "metric", "sampler"], columns)
    publish(request.out / "shared.md", {"Test score in percent.": lines})

    width = table["dataset"].nunique()
    with plots.plotting(request.out / "shared.png", 2 + 3 * width, 2.5) as figure:
        panels = figure.subplots(1, width, sharey=True, squeeze=False)[0]
        for axes, (dataset, runs) in zip(panels, table.groupby("dataset", sort=False), strict=True):
            plots.score_dots(axes, runs)
            axes.set_title(f"{dataset}: test score (%)", parse_math=False)
        plots.legend(figure)
