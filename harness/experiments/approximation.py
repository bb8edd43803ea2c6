"""How far each sampler's first aggregate lies from the exact one, through training."""

from thanos_gnn.harness.experiments.draws import approximation_error, error_columns, require_sampled_first_layer
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import SAMPLERS, checkpoints, labelled, trainer_for
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.training import TrainingLog

DATASETS = ["cora", "chameleon", "squirrel-filtered"]


def run(request: Request) -> None:
    require_sampled_first_layer(request)

    def trial(job: Row) -> list[Row]:
        trainer = trainer_for(request, job)
        untrained = {"epoch": 0} | approximation_error(trainer)
        later = ({"epoch": r["epoch"]} | approximation_error(trainer) for r in checkpoints(trainer, TrainingLog()))
        return [untrained, *later]

    jobs = grid(dataset=request.datasets or DATASETS, seed=range(request.seeds), sampler=SAMPLERS)
    table = labelled(collect(request, "approximation", jobs, trial))

    last = table[table["epoch"] == table.groupby("dataset")["epoch"].transform("max")]
    columns = {"error": (last["error"], summaries.formatted(".3g"))} | error_columns(last, ["dataset"], ".3f")
    summaries.publish_means(
        request.out / "approximation.md",
        last,
        ["dataset", "sampler"],
        {"GCN's first aggregate after the last epoch.": columns},
    )
    plots.plot_curves(request.out / "approximation.png", table, "epoch", {"relative_error": "relative error"})
