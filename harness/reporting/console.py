"""Progress, which goes to standard error so that standard output holds only results."""

import sys
from typing import Any

_PATIENCE_SECONDS = 2


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def progress(what: str, total: float, unit: str = "", **options: Any) -> Any:
    """A tqdm bar, to enter and `update`. Work that ends soon shows none."""
    from tqdm import tqdm

    return tqdm(desc=what, total=total, unit=unit, unit_scale=True, delay=_PATIENCE_SECONDS, mininterval=1, **options)


def passing(what: str, total: float, unit: str, shown: bool = True) -> Any:
    """A `progress` bar for work that recurs. Only a terminal shows it, and it leaves no line behind."""
    return progress(what, total, unit, leave=False, disable=not (shown and sys.stderr.isatty()))
