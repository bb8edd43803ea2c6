"""The efficiency table and plot, drawn from `efficiency.csv`."""

import json
from pathlib import Path
from typing import Any

from thanos_gnn.harness.reporting import plots
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.harness.reporting.tables import number, publish

_PANELS = {
    "epoch_seconds": "Seconds an epoch",
    "feature_nodes": "Feature nodes a step",
    "rss_peak_gb": "Peak RSS, GB",
}


def report(folder: Path) -> None:
    table = read_csv(folder / "efficiency.csv")
    done = table[table.status == "ok"]
    title = f"{table.dataset[0]} on {', '.join(table.device.unique())}"
    if (hardware := folder / "environment.json").exists() and (gpu := json.loads(hardware.read_bytes())["gpu"]):
        title += f" ({gpu})"
    if len(done):
        title += f", back end {', '.join(done.backend.unique())}"
    if done.estimated.any():
        title += ". ~ marks a time extrapolated from part of an epoch"
    with_history = "stored_rows" in table and table.stored_rows.notna().any()
    rows = [_cells(row, table.gpu_peak_gb.notna().any(), with_history) for row in table.itertuples()]
    publish(folder / "efficiency.md", {title: rows})
    print(f"saved in {folder}")

    with plots.plotting(folder / "efficiency.png", 11, 1.4 + 0.3 * len(done)) as figure:
        figure.suptitle(title, parse_math=False)
        labels = [f"{row.model} {row.sampler}{' ~' if row.estimated else ''}" for row in done.itertuples()]
        thanos = done.sampler.str.startswith("thanos")
        for axes, (column, name) in zip(figure.subplots(1, 3, sharey=True), _PANELS.items(), strict=True):
            plots.bars(axes, labels, done[column], thanos, log=column != "rss_peak_gb" and len(done) > 0)
            axes.set_xlabel(name)


def _cells(row: Any, gpu: bool, with_history: bool) -> dict[str, str]:
    time = f"{'~' if row.estimated else ''}{number(row.epoch_seconds)} s" if row.status == "ok" else row.status
    return {
        "Model": row.model,
        "Sampler": row.sampler,
        "Feature nodes": number(row.feature_nodes),
        **({"Stored rows": number(row.stored_rows)} if with_history else {}),
        "Mean RSS, GB": number(row.rss_mean_gb),
        "Peak RSS, GB": number(row.rss_peak_gb),
        **({"Peak GPU, GB": number(row.gpu_peak_gb)} if gpu else {}),
        "Time an epoch": time,
    }
