"""How far each sampler's first aggregate lies from the exact one, through training."""

from thanos_gnn.harness.experiments.draws import approximation_error, require_sampled_first_layer
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import SAMPLERS, checkpoints, labelled, settings_of, trainer_of
from thanos_gnn.harness.reporting import plots, summaries
from thanos_gnn.harness.reporting.tables import publish
from thanos_gnn.harness.training import TrainingLog, dataset_of

DATASETS = ["cora", "chameleon", "squirrel-filtered"]


def run(request: Request) -> None:
    require_sampled_first_layer(request)

    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job)
        trainer = trainer_of(dataset_of(settings), settings)
        untrained = {"epoch": 0} | approximation_error(trainer)
        later = ({"epoch": r["epoch"]} | approximation_error(trainer) for r in checkpoints(trainer, TrainingLog()))
        return [untrained, *later]

    jobs = grid(dataset=request.datasets or DATASETS, seed=range(request.seeds), sampler=SAMPLERS)
    table = labelled(collect(request, "approximation", jobs, trial))

    last = table[table["epoch"] == table.groupby("dataset")["epoch"].transform("max")]
    change = last["relative_error"] / summaries.baseline(last, ["dataset"], "relative_error") - 1
    columns = {
        "error": (last["error"], summaries.number(".3g")),
        "relative error": (last["relative_error"], summaries.number(".3f")),
        "against graphsage (%)": (change, summaries.difference(summaries.number("+.0f", 100), "worse", "better")),
    }
    lines = summaries.summary(last, ["dataset", "sampler"], columns)
    publish(request.out / "approximation.md", {"GCN's first aggregate after the last epoch.": lines})

    width = table["dataset"].nunique()
    with plots.plotting(request.out / "approximation.png", max(3.6 * width, 8), 3.8) as figure:
        panels = figure.subplots(1, width, squeeze=False)[0]
        for axes, (dataset, rows) in zip(panels, table.groupby("dataset", sort=False), strict=True):
            plots.curves(axes, rows, "epoch", "relative_error")
            axes.set(xlabel="epoch", ylabel="relative approximation error")
            axes.set_title(dataset, parse_math=False)
        plots.legend(figure)
