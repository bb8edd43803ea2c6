"""`thanos-gnn bench`: the efficiency table, after Table 11 of the Thanos paper."""

from functools import partial
from pathlib import Path
from typing import Any

from thanos_gnn.harness.benchmarks.efficiency_report import report
from thanos_gnn.harness.benchmarks.epoch import efficiency_of
from thanos_gnn.harness.benchmarks.runner import Case, Schedule, check_budget, measure
from thanos_gnn.harness.benchmarks.serve import OUT_OF_MEMORY
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.reporting.environment import environment, versions
from thanos_gnn.harness.reporting.results import write_csv, write_json
from thanos_gnn.harness.training.presets import dataset_of, resolve
from thanos_gnn.harness.training.registry import trainer_class
from thanos_gnn.harness.training.trainer import PHASES

EPOCHS = 5
COLUMNS = (
    *("dataset", "model", "sampler", "backend", "device", "feature_nodes"),
    *("rss_mean_gb", "rss_peak_gb", "gpu_peak_gb", "epoch_seconds", "estimated", "status"),
    *("epoch_seconds_min", "epoch_seconds_max", "timed_steps"),
    *(f"{phase}_seconds" for phase in PHASES),
    *("learned_row_share", "cuda_graph", "stored_rows"),
)


def efficiency(given: dict[str, Any], models: list[str], samplers: list[str], budget: float, out: Path) -> bool:
    """Measure, store and show a row for each model and sampler. Returns whether none of them crashed."""
    check_budget(budget)
    runs = {
        (model, trainer_class(model).own_sampler or sampler): resolve(
            **{"epochs": EPOCHS} | given, model=model, sampler=sampler
        )
        for model in models
        for sampler in samplers
    }
    first = next(iter(runs.values()))
    device = choose_device(first.device)
    label = dataset_of(first).label  # also fills the cache, so that no row pays for that
    out.mkdir(parents=True, exist_ok=True)
    made_with = {f"{name.replace('-', '_')}_version": version for name, version in versions().items()}
    rows = []
    for (model, sampler), settings in runs.items():
        labels = {"dataset": label, "model": model, "sampler": sampler, "device": str(device)}
        case = Case(labels, partial(efficiency_of, settings))
        measure([case], Schedule(most=settings.epochs, budget=budget, turn_seconds=budget, memory="rss"))
        row = _cells(case)
        rows.append({column: row.get(column) for column in COLUMNS} | made_with)
        write_csv(rows, out / "efficiency.csv")
    write_json(environment(device), out / "environment.json")
    report(out)
    return all(row["status"] in ("ok", OUT_OF_MEMORY) for row in rows)


def _cells(case: Case) -> dict[str, Any]:
    cells = case.labels | case.figures | {"status": case.status}
    if case.status == "ok":
        seconds, phases = case.figures["seconds"], case.figures["phases"]
        cells |= {"epoch_seconds": seconds, "estimated": case.extrapolated}
        cells |= {f"{phase}_seconds": share * seconds for phase, share in phases.items()}
        if not case.extrapolated:
            cells |= {"epoch_seconds_min": min(case.timings), "epoch_seconds_max": max(case.timings)}
    return cells
