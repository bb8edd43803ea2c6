"""Tables of speed targets: what was asked, what was reached, and whether that holds."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from thanos_gnn.harness.console import show_table
from thanos_gnn.harness.results import markdown_table, markdown_text, write_csv, write_text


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


def publish(title: str, cells: list[dict[str, Any]], path: Path) -> None:
    """Show a table, and store it as Markdown."""
    show_table(title, cells)
    write_text(f"{markdown_text(title)}\n\n{markdown_table(cells)}", path)


def matching(table: Any, **values: Any) -> Any:
    """The measured rows that hold `values`, fastest first."""
    for column, value in (values | {"status": "ok"}).items():
        table = table[table[column] == value]
    return table.sort_values("median_ms")


def first(rows: Any, column: str = "median_ms") -> float:
    return float(rows[column].iloc[0]) if len(rows) else math.nan


def number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def count(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.0f}"


def draw_bars(axes: Any, title: str, labels: list[str], rows: Any, highlighted: Any) -> None:
    """Medians, with whiskers from the 10th to the 90th percentile."""
    whiskers = [rows.median_ms - rows.q10_ms, rows.q90_ms - rows.median_ms]
    colours = ["tab:purple" if flag else "tab:gray" for flag in highlighted]
    bars = axes.barh(labels, rows.median_ms, xerr=whiskers, color=colours, log=True)
    axes.bar_label(bars, [number(value) for value in rows.median_ms], padding=3)
    axes.set(title=title, xlabel="Milliseconds", ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.margins(x=0.2)
