"""GRARF's score against the maximum size of its fields (Figure 2b of its appendix)."""

from thanos_gnn.harness.experiments.grarf_settings import trained
from thanos_gnn.harness.experiments.runner import Request, Row, collect, grid
from thanos_gnn.harness.experiments.trials import refuse, settings_of
from thanos_gnn.harness.reporting import plots
from thanos_gnn.harness.reporting.summaries import intervals
from thanos_gnn.harness.training import dataset_of

SIZES = (0, 1, 2, 4, 8)


def run(request: Request) -> None:
    refuse(request, "field", "max_field_size")

    def score(job: Row) -> list[Row]:
        settings = settings_of(request, job | {"model": "grarf"})
        dataset = dataset_of(settings)
        return [{"label": dataset.label} | trained(dataset, settings)[1]]

    jobs = grid(dataset=request.datasets or ["cora"], seed=range(request.seeds), max_field_size=SIZES)
    table = collect(request, "field-size", jobs, score)
    summary = intervals(table.assign(score=100 * table["test_score"]), ["label", "max_field_size"], "score")
    groups = summary.groupby("label", sort=False)
    with plots.plotting(request.out / "field-size.png", 4.5 * len(groups), 3.2) as figure:
        for axes, (label, rows) in zip(figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True):
            axes.errorbar(rows["max_field_size"], rows["mean"], rows["half_width"], marker="o", capsize=3)
            axes.set(xlabel="Maximum field size", ylabel="Test micro-F1 (%)", xticks=SIZES)
            axes.set_title(f"{label}: 95 % intervals, {rows['count'].min()} seeds", parse_math=False)
