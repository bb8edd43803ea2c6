"""Tables on the screen and as Markdown. A cell is always text, and never read as markup."""

import math
import re
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from thanos_gnn.harness.reporting.results import write_text

Row = dict[str, Any]


def publish(title: str, rows: list[Row], path: Path, note: str = "", width: int = 500) -> None:
    """Show a table, and store it as Markdown."""
    show_table(title, rows, width)
    if note:
        print(note)
    write_text(f"{markdown_text(title)}\n\n{markdown_table(rows)}\n{note}".rstrip() + "\n", path)


def write_tables(path: Path, tables: dict[str, list[Row]]) -> None:
    """Each table under its caption, which is Markdown."""
    write_text("\n".join(f"{caption}\n\n{markdown_table(rows)}" for caption, rows in tables.items()), path)


def show_table(title: str, rows: list[Row], width: int = 500) -> None:
    """A row is never wrapped or cut. Columns that do not fit in `width` go on below, beside the first one again."""
    first, *others = rows[0]
    room = {name: 3 + max(len(str(cell)) for cell in (name, *(row[name] for row in rows))) for name in rows[0]}
    groups = [[first]]
    for name in others:
        if len(groups[-1]) > 1 and sum(room[shown] for shown in (*groups[-1], name)) >= width:
            groups.append([first])
        groups[-1].append(name)
    console = Console(width=width)
    console.print(Text(title))
    for names in groups:
        table = Table(*(Column(Text(name)) for name in names), box=box.SIMPLE_HEAD)
        for row in rows:
            table.add_row(*(Text(str(row[name])) for name in names))
        console.print(table)


def markdown_text(value: Any) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(str(value).split()))


def markdown_table(rows: list[Row]) -> str:
    import pandas as pd

    table = pd.DataFrame(rows, dtype=object).map(markdown_text).rename(columns=markdown_text)
    return table.to_markdown(index=False, disable_numparse=True) + "\n"


def number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def count(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.0f}"
