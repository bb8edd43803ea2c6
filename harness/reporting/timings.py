"""A benchmark's timings as a table and a plot, and its targets: what was asked, and what was reached."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from thanos_gnn.harness.reporting.plots import plotting
from thanos_gnn.harness.reporting.results import write_csv
from thanos_gnn.harness.reporting.tables import Row, number, publish


class Target(NamedTuple):
    name: str
    reached: float
    """NaN if something that it needs was not measured."""
    at_least: float | None = None
    at_most: float | None = None
    against: str = ""

    @property
    def holds(self) -> str:
        if math.isnan(self.reached):
            return "not measured"
        low, high = self.at_least or -math.inf, self.at_most or math.inf
        return "yes" if low <= self.reached <= high else "no"


def write_targets(title: str, targets: list[Target], folder: Path) -> None:
    write_csv([target._asdict() | {"holds": target.holds} for target in targets], folder / "targets.csv")
    cells = [
        {
            "Target": target.name,
            "Asked": f"at least {target.at_least:g}" if target.at_least else f"at most {target.at_most:g}",
            "Reached": number(target.reached),
            "Holds": target.holds,
            "Against": target.against,
        }
        for target in targets
    ]
    publish(title, cells, folder / "targets.md")


def matching(table: Any, **values: Any) -> Any:
    """The measured rows that hold `values`, fastest first."""
    for column, value in (values | {"status": "ok"}).items():
        table = table[table[column] == value]
    return table.sort_values("median_ms")


def first(rows: Any, column: str = "median_ms") -> float:
    return float(rows[column].iloc[0]) if len(rows) else math.nan


def time_cells(row: Any) -> Row:
    return {
        "Median, ms": number(row.median_ms) if row.status == "ok" else row.status,
        "10 % to 90 %": f"{number(row.q10_ms)} to {number(row.q90_ms)}" if row.q10_ms >= 0 else "",
    }


def plot_timings(title: str, panels: dict[str, Any], path: Path) -> None:
    """A panel's rows have a `label`, and are highlighted where they are `ours`."""
    heights = [len(rows) + 3 for rows in panels.values()]
    with plotting(path, 11, 0.6 + 0.24 * sum(heights)) as figure:
        figure.suptitle(title, parse_math=False)
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0] if panels else []
        for axes, (name, rows) in zip(grid, panels.items(), strict=True):
            draw_bars(axes, name, list(rows.label), rows, rows.ours)


def draw_bars(axes: Any, title: str, labels: list[str], rows: Any, highlighted: Any) -> None:
    """Medians, with whiskers from the 10th to the 90th percentile."""
    whiskers = [rows.median_ms - rows.q10_ms, rows.q90_ms - rows.median_ms]
    colours = ["tab:purple" if flag else "tab:gray" for flag in highlighted]
    bars = axes.barh(labels, rows.median_ms, xerr=whiskers, color=colours, log=True)
    axes.bar_label(bars, [number(value) for value in rows.median_ms], padding=3)
    axes.set(title=title, xlabel="Milliseconds", ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.margins(x=0.2)
