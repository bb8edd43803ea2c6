"""`thanos-gnn bench`: the efficiency table, after Table 11 of the Thanos paper."""

from pathlib import Path
from typing import Any

from thanos_gnn.harness.benchmarks.efficiency_report import report
from thanos_gnn.harness.benchmarks.epoch import time_epochs
from thanos_gnn.harness.benchmarks.serve import OUT_OF_MEMORY
from thanos_gnn.harness.benchmarks.workers import measure_alone
from thanos_gnn.harness.benchmarks.workloads import check_budget
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.reporting.console import say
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
    stamp = {f"{name.replace('-', '_')}_version": version for name, version in versions().items()}
    rows = []
    for number, ((model, sampler), settings) in enumerate(runs.items(), 1):
        say(f"[{number}/{len(runs)}] {model} with {sampler} on {label}")
        row = {"dataset": label, "model": model, "sampler": sampler, "device": str(device)}
        row |= measure_alone(time_epochs, settings, budget)
        rows.append({column: row.get(column) for column in COLUMNS} | stamp)
        write_csv(rows, out / "efficiency.csv")
    write_json(environment(device), out / "environment.json")
    report(out)
    return all(row["status"] in ("ok", OUT_OF_MEMORY) for row in rows)
