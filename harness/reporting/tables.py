"""Tables on the screen and as Markdown. A cell is always text, and never read as markup."""

import math
import re
import textwrap
from pathlib import Path
from typing import Any

from tabulate import tabulate

from thanos_gnn.harness.reporting.results import write_text

Row = dict[str, Any]


def publish(path: Path, tables: dict[str, list[Row]], width: int = 500, note: str = "") -> None:
    """Store each table under its caption, and show it. The file ends with the `note`, which is Markdown."""
    parts = [f"{_escaped(caption)}\n\n{markdown_table(rows)}" for caption, rows in tables.items()]
    write_text("\n".join([*parts, note]).rstrip() + "\n", path)
    for caption, rows in tables.items():
        show_table(caption, rows, width)


def table_text(rows: list[Row], style: str = "simple") -> str:
    """Every table is laid out here, in one of tabulate's styles."""
    return tabulate([[str(row[name]) for name in rows[0]] for row in rows], list(rows[0]), style, disable_numparse=True)


def show_table(title: str, rows: list[Row], width: int = 500) -> None:
    """A row is never wrapped or cut. Columns that do not fit in `width` go on below, beside the first one again."""

    def text(names: list[str]) -> str:
        return table_text([{name: row[name] for name in names} for row in rows])

    first, *others = rows[0]
    groups = [[first]]
    for name in others:
        if len(groups[-1]) > 1 and max(map(len, text([*groups[-1], name]).splitlines())) > width:
            groups.append([first])
        groups[-1].append(name)
    print(textwrap.fill(title, width, break_on_hyphens=False), *map(text, groups), sep="\n\n", end="\n\n")


def _escaped(value: Any) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(str(value).split()))


def markdown_table(rows: list[Row]) -> str:
    cells = [{_escaped(name): _escaped(cell) for name, cell in row.items()} for row in rows]
    return table_text(cells, "pipe") + "\n"


def number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def count(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.0f}"
