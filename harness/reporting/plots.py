"""Figures: a file to draw in, and the kinds of panel that several reports share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from thanos_gnn.harness.reporting.files import replacing
from thanos_gnn.harness.reporting.summaries import intervals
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


def score_dots(axes: Any, table: pd.DataFrame, by: str = "sampler") -> None:
    """A line of the chart for each value of `by`: exact inference filled, and sampled inference hollow."""
    for way, shift, face in (("exact", -0.15, None), ("sampled", 0.15, "white")):
        dots = intervals(table, [by], way)
        style = {"fmt": "o", "color": "tab:blue", "markerfacecolor": face, "label": f"{way} inference"}
        axes.errorbar(100 * dots["mean"], dots.index + shift, xerr=100 * dots["half_width"].fillna(0), **style)
    axes.set_yticks(dots.index, dots[by])
    axes.set_ylim(len(dots) - 0.5, -0.5)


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
