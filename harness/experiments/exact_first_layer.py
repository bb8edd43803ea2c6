"""What `--exact-first-layer` does to GCN's score, and to the feature rows that a step reads."""

from thanos_gnn.harness.datasets import DATASETS
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import labelled, refuse, scores, trainer_for
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.training import Trainer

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
    return trainer_for(request, job, exact_first_layer=job["first_layer"] == "exact")


def _score(request: Request, names: list[str]) -> None:
    jobs = [job | run for job in grid(dataset=names, seed=range(request.seeds)) for run in RUNS]
    table = collect(request, "scores", jobs, lambda job: [scores(_trainer(request, job))])
    columns = summaries.score_columns(table, ["dataset"], "vanilla")
    columns["feature nodes"] = table["feature_nodes"], summaries.formatted(".0f")
    summaries.publish_means(
        request.out / "scores.md",
        table,
        ["dataset", "first_layer", "sampler"],
        {"GCN's test score in percent.": columns},
    )

    table["run"] = table["sampler"] + table["first_layer"].map({"exact": ", exact first layer", "sampled": ""})
    plots.plot_scores(request.out / "scores.png", table, ["dataset"], by="run")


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
        "feature nodes": (table["feature_nodes"], summaries.formatted(".0f")),
        "share": (share, summaries.formatted(".3f")),
    }
    summaries.publish_means(
        request.out / "feature_rows.md",
        table,
        ["dataset", "sampler", "first_layer"],
        {f"Rows read a step, over {_STEPS} steps a seed.": columns},
    )
