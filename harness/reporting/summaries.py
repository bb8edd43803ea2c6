"""Means over seeds, as the cells of a table. Every ± is a 95 % interval."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from thanos_gnn.harness.reporting.tables import Row, publish

UNIFORM = "graphsage"
WAYS = {"exact": "exact inference", "sampled": "sampled inference"}
"""The titles of a trial's two test scores."""

Cell = Callable[[float, float], str]
"""Writes a mean and the half-width of its interval, which is NaN for a single seed."""
Columns = dict[str, tuple[pd.Series, Cell]]
"""By title: a value for each row of a table, and a way to write their mean."""


def intervals(table: pd.DataFrame, by: list[str], column: str) -> pd.DataFrame:
    """For each group: `mean`, `count`, and `half_width` of the mean's 95 % Student interval."""
    from scipy import stats  # here, so that processes whose memory is measured never load it

    summary = table.groupby(by, sort=False)[column].agg(["mean", "sem", "count"]).reset_index()
    return summary.assign(half_width=summary.pop("sem") * stats.t.ppf(0.975, summary["count"] - 1))


def formatted(spec: str, factor: float = 1) -> Cell:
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


POINTS = formatted(".1f", 100)
GAIN = difference(formatted("+.1f", 100))


def baseline(table: pd.DataFrame, keys: list[str], column: str, sampler: str = UNIFORM) -> pd.Series:
    """For each row, the `column` of `sampler`'s run with the same `keys` and seed. Its own rows get NaN."""
    keys, is_baseline = [*keys, "seed"], table["sampler"] == sampler
    paired = table[keys].merge(table.loc[is_baseline, [*keys, column]], on=keys, how="left", validate="many_to_one")
    return paired[column].set_axis(table.index).mask(is_baseline)


def score_columns(table: pd.DataFrame, keys: list[str], sampler: str = UNIFORM, ways: dict[str, str] = WAYS) -> Columns:
    """Both test scores, each with its gain over `sampler`, seed by seed."""
    columns = {}
    for way, title in ways.items():
        columns[title] = table[way], POINTS
        columns[f"{title.split()[0]}, against {sampler}"] = table[way] - baseline(table, keys, way, sampler), GAIN
    return columns


def summary(table: pd.DataFrame, by: list[str], columns: Columns) -> list[Row]:
    """A line for each group of `by`."""
    lines = table[by].drop_duplicates().to_dict("records")
    for title, (values, cell) in columns.items():
        for line, group in zip(lines, intervals(table.assign(value=values), by, "value").itertuples(), strict=True):
            line[title] = "" if pd.isna(group.mean) else cell(group.mean, group.half_width)
    return lines


def publish_means(path: Path, table: pd.DataFrame, by: list[str], captioned: dict[str, Columns]) -> None:
    publish(path, {caption: summary(table, by, columns) for caption, columns in captioned.items()})
