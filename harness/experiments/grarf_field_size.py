"""GRARF's score against the maximum size of its fields (Figure 2b of its appendix)."""

from thanos_gnn.harness.experiments.grarf_settings import trained
from thanos_gnn.harness.experiments.runner import Request, collect, grid
from thanos_gnn.harness.experiments.trials import refuse
from thanos_gnn.harness.reporting import plots

SIZES = (0, 1, 2, 4, 8)


def run(request: Request) -> None:
    refuse(request, "field", "max_field_size")
    jobs = grid(dataset=request.datasets or ["cora"], seed=range(request.seeds), max_field_size=SIZES)
    table = collect(request, "field-size", jobs, lambda job: [trained(request, job | {"model": "grarf"})[1]])
    table = table.assign(dataset=table["label"], model="GRARF", score=100 * table["test_score"])
    panel, across = {"score": "test micro-F1 (%)"}, {"xlabel": "maximum field size", "xticks": SIZES}
    plots.plot_curves(request.out / "field-size.png", table, "max_field_size", panel, by="model", **across)
