"""From an experiment's rows to its Markdown table and its plot. Every ± is a 95 % interval over seeds."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from thanos_gnn.harness.datasets import DATASETS
from thanos_gnn.harness.experiments.runner import Row, intervals
from thanos_gnn.harness.results import markdown_table, write_text

UNIFORM = "graphsage"
COLORS = {
    "vanilla": "black",
    "graphsage": "tab:gray",
    "cluster": "tab:green",
    "bandit": "tab:orange",
    "thanos": "tab:blue",
    "normalized": "tab:red",
    "normalized-sharp": "tab:purple",
    "exact-first-layer": "tab:cyan",
}

Cell = Callable[[float, float], str]
"""Writes a mean and the half-width of its interval, which is NaN for a single seed."""


def number(spec: str, factor: float = 1) -> Cell:
    def cell(mean: float, half_width: float) -> str:
        spread = "" if pd.isna(half_width) else f" ± {factor * half_width:{spec.lstrip('+')}}"
        return f"{factor * mean:{spec}}{spread}"

    return cell


def difference(cell: Cell, above: str = "better", below: str = "worse") -> Cell:
    """As `cell`, and whether the interval leaves out 0."""

    def judged(mean: float, half_width: float) -> str:
        verdict = (above if mean > 0 else below) if abs(mean) > half_width else "within noise"
        return f"{cell(mean, half_width)}, {verdict}"

    return judged


POINTS = number(".1f", 100)
GAIN = difference(number("+.1f", 100))


def baseline(table: pd.DataFrame, keys: list[str], column: str, sampler: str = UNIFORM) -> pd.Series:
    """For each row, the `column` of `sampler`'s run with the same `keys` and seed. Its own rows get NaN."""
    keys, own = [*keys, "seed"], table["sampler"] == sampler
    paired = table[keys].merge(table.loc[own, [*keys, column]], on=keys, how="left", validate="many_to_one")
    return paired[column].set_axis(table.index).mask(own)


def score_columns(table: pd.DataFrame, keys: list[str], sampler: str = UNIFORM) -> dict[str, tuple[pd.Series, Cell]]:
    """Both test scores, each with its gain over `sampler`, seed by seed."""
    columns = {}
    for way in ("exact", "sampled"):
        columns[f"{way} inference"] = table[way], POINTS
        columns[f"{way}, against {sampler}"] = table[way] - baseline(table, keys, way, sampler), GAIN
    return columns


def summary(table: pd.DataFrame, by: list[str], columns: dict[str, tuple[pd.Series, Cell]]) -> list[Row]:
    """A line for each group of `by`. A column has a value for each row of `table`, and a way to write their mean."""
    lines = table[by].drop_duplicates().to_dict("records")
    for title, (values, cell) in columns.items():
        for line, group in zip(lines, intervals(table.assign(value=values), by, "value").itertuples(), strict=True):
            line[title] = "" if pd.isna(group.mean) else cell(group.mean, group.half_width)
    return lines


def write_tables(path: Path, tables: dict[str, list[Row]]) -> None:
    """Each table under its caption, which is Markdown."""
    write_text("\n".join(f"{caption}\n\n{markdown_table(lines)}" for caption, lines in tables.items()), path)


def labelled(table: pd.DataFrame) -> pd.DataFrame:
    """With generated data sets marked as such."""
    marked = {name: f"{name} (synthetic)" for name, entry in DATASETS.items() if entry.synthetic}
    return table.replace({"dataset": marked})


def curves(axes: Any, table: pd.DataFrame, x: str, y: str, by: str = "sampler") -> None:
    """A line with a band for each value of `by`."""
    for name, line in intervals(table.sort_values(x, kind="stable"), [by, x], y).groupby(by, sort=False):
        (drawn,) = axes.plot(line[x], line["mean"], ".-", label=name, color=COLORS.get(name))
        low, high = line["mean"] - line["half_width"], line["mean"] + line["half_width"]
        axes.fill_between(line[x], low, high, color=drawn.get_color(), alpha=0.15, linewidth=0)


def score_dots(axes: Any, table: pd.DataFrame, by: str = "sampler") -> None:
    """A line of the chart for each value of `by`: exact inference filled, and sampled inference hollow."""
    for way, shift, face in (("exact", -0.15, None), ("sampled", 0.15, "white")):
        dots = intervals(table, [by], way)
        style = {"fmt": "o", "color": "tab:blue", "markerfacecolor": face, "label": f"{way} inference"}
        axes.errorbar(100 * dots["mean"], dots.index + shift, xerr=100 * dots["half_width"].fillna(0), **style)
    axes.set_yticks(dots.index, dots[by])
    axes.set_ylim(len(dots) - 0.5, -0.5)


def legend(figure: Any) -> None:
    """The first panel's, under them all."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), 6))
