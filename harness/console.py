"""What a person sees: progress on standard error, and tables on standard output."""

import sys
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def show_table(title: str, rows: list[dict[str, Any]]) -> None:
    """Cells are printed as text, never read as markup, and a row is never wrapped or cut."""
    table = Table(*rows[0], title=Text(title), box=box.SIMPLE_HEAD, title_justify="left")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row.values()))
    Console(width=500).print(table)
