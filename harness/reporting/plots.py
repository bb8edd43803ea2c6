"""Figures: a file to draw in, and the kinds of figure that several reports share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from thanos_gnn.harness.reporting.files import replacing
from thanos_gnn.harness.reporting.summaries import WAYS, intervals
from thanos_gnn.harness.reporting.tables import number

COLORS = {
    "vanilla": "black",
    "graphsage": "tab:gray",
    "shared": "darkslategray",
    "cluster": "tab:green",
    "bandit": "tab:orange",
    "thanos": "tab:blue",
    "normalized": "tab:red",
    "normalized-sharp": "tab:purple",
    "exact-first-layer": "tab:cyan",
    "history": "tab:brown",
    "agreement": "tab:olive",
    "agreement-history": "tab:pink",
    "compatibility-history": "darkmagenta",
}


@contextmanager
def plotting(path: Path, width: float, height: float) -> Iterator[Any]:
    """Yield a matplotlib Figure, in inches, and then save it. Pass `parse_math=False` with a user's text."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=110)


def curves(axes: Any, table: pd.DataFrame, x: str, y: str, by: str = "sampler") -> None:
    """A line with a band for each value of `by`."""
    for name, line in intervals(table.sort_values(x, kind="stable"), [by, x], y).groupby(by, sort=False):
        (drawn,) = axes.plot(line[x], line["mean"], ".-", label=name, color=COLORS.get(name))
        low, high = line["mean"] - line["half_width"], line["mean"] + line["half_width"]
        axes.fill_between(line[x], low, high, color=drawn.get_color(), alpha=0.15, linewidth=0)


def plot_curves(
    path: Path, table: pd.DataFrame, x: str, ys: dict[str, str], by: str = "sampler", **options: Any
) -> None:
    """A panel of `curves` for each data set and each of `ys`, which gives columns their titles.

    `options` go to each panel's `set`.
    """
    datasets = table.groupby("dataset", sort=False)
    with _panels(path, len(datasets) * len(ys), len(ys) if len(ys) > 1 else len(datasets)) as panels:
        for axes, ((dataset, rows), (y, title)) in zip(panels, product(datasets, ys.items()), strict=True):
            curves(axes, rows, x, y, by)
            axes.set(**{"xlabel": x, "ylabel": title} | options)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set_title(dataset, parse_math=False, fontsize=10)


def plot_scores(
    path: Path, table: pd.DataFrame, keys: list[str], by: str = "sampler", ways: dict[str, str] = WAYS
) -> None:
    """A panel for each group of `keys`, the last of which runs across, with a line for each value of `by`.

    `ways` gives the columns of scores their titles. The first is drawn filled, and a second hollow.
    """
    groups, names = table.groupby(keys), list(table[by].unique())
    with _panels(path, len(groups), table[keys[-1]].nunique(), sharey=True) as panels:
        for axes, (key, rows) in zip(panels, groups, strict=False):
            for (way, title), shift, face in zip(ways.items(), (-0.15, 0.15), (None, "white"), strict=False):
                dots = intervals(rows, [by], way)
                scores, places = 100 * dots[["mean", "half_width"]], dots[by].map(names.index) + shift
                style = {"fmt": "o", "color": "tab:blue", "markerfacecolor": face, "label": title}
                axes.errorbar(scores["mean"], places, xerr=scores["half_width"].fillna(0), **style)
            axes.set_yticks(range(len(names)), names)
            axes.set(xlabel="test score (%)", ylim=(len(names) - 0.5, -0.5))
            axes.set_title(", ".join(key), parse_math=False, fontsize=10)


@contextmanager
def _panels(path: Path, count: int, across: int, sharey: bool = False) -> Iterator[Any]:
    down = math.ceil(count / across)
    with plotting(path, 3 + 3 * across, 0.8 + 3 * down) as figure:
        yield figure.subplots(down, across, sharey=sharey, squeeze=False).flat
        legend(figure)


def bars(axes: Any, labels: list[str], values: pd.Series, highlighted: pd.Series, log: bool, xerr: Any = None) -> None:
    """From the top down, each with its value."""
    colors = ["tab:purple" if flag else "tab:gray" for flag in highlighted]
    if log:
        axes.set(xscale="log", xlim=(values.min() / 3, values.max() * 4))
    axes.bar_label(axes.barh(labels, values, color=colors, xerr=xerr), [*map(number, values)], padding=3)
    axes.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    axes.margins(x=0.2)


def legend(figure: Any) -> None:
    """The first panel's, under them all."""
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), 6))
