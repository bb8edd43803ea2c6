"""What `--exact-first-layer` does to GCN's score, and to the feature rows that a step reads."""

from dataclasses import replace

from thanos_gnn.harness.datasets import DATASETS
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import labelled, refuse, scores, settings_of, trainer_of
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.reporting.tables import publish
from thanos_gnn.harness.training import Trainer, dataset_of

RUNS = [
    *grid(first_layer=["sampled"], sampler=["vanilla", "graphsage"]),
    *grid(first_layer=["exact"], sampler=["graphsage", "cluster", "bandit", "thanos", "normalized"]),
]
_STEPS = 10


def run(request: Request) -> None:
    """Real graphs are trained on. On generated ones, whose scores mean little, rows are only counted."""
    refuse(request, "exact_first_layer")
    names = request.datasets or ["chameleon", "squirrel", "products-shaped"]
    generated = [name for name in names if name in DATASETS and DATASETS[name].synthetic]
    if real := [name for name in names if name not in generated]:
        _score(request, real)
    if generated:
        _count_rows(request, generated)


def _trainer(request: Request, job: Row) -> Trainer:
    settings = replace(settings_of(request, job), exact_first_layer=job["first_layer"] == "exact")
    return trainer_of(dataset_of(settings), settings)


def _score(request: Request, names: list[str]) -> None:
    jobs = [job | run for job in grid(dataset=names, seed=range(request.seeds)) for run in RUNS]
    table = collect(request, "scores", jobs, lambda job: [scores(_trainer(request, job))])
    columns = summaries.score_columns(table, ["dataset"], "vanilla")
    columns["feature nodes"] = table["feature_nodes"], summaries.number(".0f")
    lines = summaries.summary(table, ["dataset", "first_layer", "sampler"], columns)
    publish(request.out / "scores.md", {"GCN's test score in percent.": lines})

    table["run"] = table["sampler"] + table["first_layer"].map({"exact": ", exact first layer", "sampled": ""})
    width = table["dataset"].nunique()
    with plots.plotting(request.out / "scores.png", 3 + 3 * width, 4) as figure:
        panels = figure.subplots(1, width, sharey=True, squeeze=False)[0]
        for axes, (dataset, runs) in zip(panels, table.groupby("dataset", sort=False), strict=True):
            plots.score_dots(axes, runs, by="run")
            axes.set_title(f"{dataset}: test score (%)", parse_math=False)
        plots.legend(figure)


def _count_rows(request: Request, names: list[str]) -> None:
    def trial(job: Row) -> list[Row]:
        """One trainer serves all seeds, each the start of another epoch, because ÂX is slow on a large graph."""
        trainer, rows = _trainer(request, job), []
        for seed in range(job["seeds"]):
            trainer.feature_nodes.zero_()
            batches = trainer.start_epoch(seed)[:_STEPS]
            for seeds in batches:
                trainer.step(seeds)
            rows.append({"seed": seed, "feature_nodes": int(trainer.feature_nodes) / len(batches)})
        return rows

    jobs = grid(seeds=[request.seeds], dataset=names, sampler=["thanos"], first_layer=["sampled", "exact"])
    table = labelled(collect(request, "feature_rows", jobs, trial))
    table = table[table["seeds"] == request.seeds]
    share = table["feature_nodes"] / table.groupby(["dataset", "seed"])["feature_nodes"].transform("first")
    columns = {
        "feature nodes": (table["feature_nodes"], summaries.number(".0f")),
        "share": (share, summaries.number(".3f")),
    }
    lines = summaries.summary(table, ["dataset", "sampler", "first_layer"], columns)
    publish(request.out / "feature_rows.md", {f"Rows read a step, over {_STEPS} steps a seed.": lines})
