"""The time of each edge or label: days since 1970 for dates, and numbers as they are."""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from thanos_gnn.harness.datasets.dataset import Layout
from thanos_gnn.harness.datasets.tables.dates import day_of, holds_dates, read_days
from thanos_gnn.harness.datasets.tables.numbers import Numbers
from thanos_gnn.harness.datasets.tables.table import Table, listing, plain_name, plain_names
from thanos_gnn.harness.errors import UserError

Clock = dict[str, Any]
"""A schema's `time`: its `column`, and the `format` of its dates or None for numbers."""

_TIME_NAME = re.compile(r"(?:.*[_ ])?(?:timestamp|datetime)|(?:event|unix)?[_ ]?time|date|ts")
"""travel_time and the like may be durations."""
_CURE = "correct it, or give its --date-format"


def time_column(table: Table, layout: Layout, schema: dict[str, Any] | None) -> str | None:
    """That of the edges, if they have one."""
    asked = plain_name(layout.time_column)
    if schema is not None and not schema["time"]:  # such a run may still have split its links by time
        return asked if asked in table.columns else None
    if asked == "none" and schema is None:
        return None
    if asked or schema:
        return table.require(asked or (schema or {})["time"]["column"], "--time-column")
    named = plain_names(",".join(filter(None, (layout.ignore, layout.categories, layout.features))))
    varied = [name for name in likely_times(table, layout, named) if table.varies(name)]
    if len(varied) > 1:
        raise table.error(-1, f"the time may be any of {listing(varied)}; name it with --time-column, or give none")
    return varied[0] if varied else None


def likely_times(table: Table, layout: Layout, but: list[str]) -> list[str]:
    """The unused columns that are called so, or else those that hold dates."""
    free = [name for name in table.unused() if name not in but]
    return [*filter(_TIME_NAME.fullmatch, free)] or [
        name for name in free if holds_dates(table, name, layout.date_format)
    ]


def _dates(table: Table, name: str, given: str, trained: str = "") -> tuple[np.ndarray, str] | None:
    is_number = pa.types.is_integer(kind := table.columns[name].type) or pa.types.is_floating(kind)
    if trained or not (is_number or (table.begins_with_numbers(name) and not given)):
        return read_days(table, name, given, _CURE, trained)
    return None


def read_times(table: Table, name: str, date_format: str, like: Clock | None) -> tuple[np.ndarray, Clock]:
    """They are dates or numbers `like` other times, if there are such to compare them with."""
    numbers, cure = Numbers(table), "write a number, as the other times are" if like else _CURE
    dated = None if like and not like["format"] else _dates(table, name, date_format, like["format"] if like else "")
    times = dated[0] if dated else numbers.read(name, "time", cure, sure=True)
    assert times is not None
    numbers.check()
    if np.isnan(times).any():
        raise table.error(int(np.isnan(times).argmax()), f"the time {name!r} is missing; fill it in, or delete the row")
    table.use(name, "time", "date" if dated else "number")
    return times, {"column": name, "format": dated[1] if dated else None}


def time_of(text: str, clock: Clock) -> float:
    """What `--at` says."""
    time = math.nan
    with suppress(ValueError):
        time = day_of(text, clock["format"]) if clock["format"] else float(text)
    if not math.isfinite(time):
        kind = "a date, such as 2024-03-01 or 2024-03-01T12:30" if clock["format"] else "a number"
        raise UserError(f"--at must be {kind}, like the times in the column {clock['column']!r}; got {text!r:.60}")
    return time
