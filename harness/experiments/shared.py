"""What shared draws do to the score, and to the nodes that a step reads, on graphs dense enough for them to matter."""

from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import labelled, scores, trainer_for
from thanos_gnn.harness.reporting import plots, summaries

DATASETS = ["squirrel", "amazon-computers", "tolokers"]
SETTINGS = {"model": "sage", "fanouts": (10, 10), "hidden": 64, "lr": 0.01, "epochs": 10}


def run(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        trainer = trainer_for(request, job, **SETTINGS)
        return [scores(trainer) | {"metric": trainer.task.metric}]

    jobs = grid(dataset=request.datasets or DATASETS, seed=range(request.seeds), sampler=["graphsage", "shared"])
    table = labelled(collect(request, "shared", jobs, trial))
    share = table["feature_nodes"] / summaries.baseline(table, ["dataset"], "feature_nodes")
    columns = summaries.score_columns(table, ["dataset"]) | {
        "nodes a batch": (table["feature_nodes"], summaries.formatted(".0f")),
        "share of graphsage's": (share, summaries.formatted(".3f")),
    }
    summaries.publish_means(
        request.out / "shared.md", table, ["dataset", "metric", "sampler"], {"Test score in percent.": columns}
    )
    plots.plot_scores(request.out / "shared.png", table, ["dataset"])
