"""Test score of GCN and GAT under every sampler, with exact and with sampled inference."""

from thanos_gnn.harness.experiments import report
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import SAMPLERS, scores, settings_of, trainer_of
from thanos_gnn.harness.presets import dataset_of
from thanos_gnn.harness.results import plotting

DATASETS = ["chameleon", "squirrel", "chameleon-filtered", "squirrel-filtered", "cora", "amazon-computers"]


def run(request: Request) -> None:
    def trial(job: Row) -> list[Row]:
        settings = settings_of(request, job)
        trainer = trainer_of(dataset_of(settings), settings)
        return [scores(trainer) | {"entropy_ratio": trainer.sampler.stats().get("entropy_ratio")}]

    models = ["gcn"] if request.given.get("exact_first_layer") else ["gcn", "gat"]
    jobs = grid(dataset=request.datasets or DATASETS, seed=range(request.seeds), model=models, sampler=SAMPLERS)
    table = report.labelled(collect(request, "accuracy", jobs, trial))

    columns = report.score_columns(table, ["dataset", "model"])
    columns["entropy ratio"] = table["entropy_ratio"], report.number(".3f")
    lines = report.summary(table, ["dataset", "model", "sampler"], columns)
    report.write_tables(request.out / "accuracy.md", {"Test score in percent.": lines})

    width = table["dataset"].nunique()
    with plotting(request.out / "accuracy.png", 2 + 2.2 * width, 1 + 2.3 * len(models)) as figure:
        panels = figure.subplots(len(models), width, sharey=True, squeeze=False).T.flat
        for axes, ((dataset, model), runs) in zip(panels, table.groupby(["dataset", "model"], sort=False), strict=True):
            report.score_dots(axes, runs)
            axes.set_title(f"{dataset}\n{model.upper()}, test score (%)", parse_math=False, fontsize=10)
        report.legend(figure)
