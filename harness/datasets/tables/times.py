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
from thanos_gnn.harness.datasets.tables.table import Table, listing, matching, plain_name, plain_names
from thanos_gnn.harness.errors import UserError

Clock = dict[str, Any]
"""A schema's `time`: its `column`, and the `format` of its dates or None for numbers."""

_TIME_NAME = re.compile(r"(?:.*[_ ])?(?:timestamp|datetime)|(?:event|unix)?[_ ]?time|date|ts")
"""travel_time and the like may be durations."""
_MAY_BE_TIME = re.compile(r"time|date|utc|epoch|created|ed[_ ]?(?:at|on)$|(?:^|[_ ])(?:at|ts)$|^column \d+$")
_OTHER_UNITS = 100
_FIRST_UNIX, _LAST_UNIX = 1e8, 4e9
"""From 1973 to 2096."""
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
    """Of the unused columns, those that are called so and are `moments`; or else those that are either."""
    free = [name for name in table.unused() if name not in but]
    dated = moments(table, layout, free)
    named = [name for name in free if _TIME_NAME.fullmatch(name)]
    return [name for name in named if name in dated] or list(dict.fromkeys(named + dated))


def moments(table: Table, layout: Layout, names: list[str]) -> list[str]:
    """Those of `names` that hold dates, or hold Unix times under a name that may mean one."""
    return [name for name in names if holds_dates(table, name, layout.date_format) or _holds_unix_times(table, name)]


def _holds_unix_times(table: Table, name: str) -> bool:
    """In seconds or any of their thousandths. It goes by the first cells."""
    if not (_MAY_BE_TIME.search(name) and table.any_begins(name, r"\d", 100) | table.begins_with_numbers(name)):
        return False
    texts, _ = table.distinct(name, slice(100))
    values = texts.filter(matching(texts, r"\d+(?:\.\d+)?(?:[eE]\+?\d+)?")).cast(pa.float64()).to_numpy()
    return len(values) > 0 and any(
        ((_FIRST_UNIX * unit <= values) & (values < _LAST_UNIX * unit)).all() for unit in 1e3 ** np.arange(4)
    )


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
    _check_unix_times(table, name, times)
    table.use(name, "time", "date" if dated else "number")
    return times, {"column": name, "format": dated[1] if dated else None}


def _check_unix_times(table: Table, name: str, times: np.ndarray) -> None:
    """A row in seconds among milliseconds, or with 0 for unknown, would pass for the far past, and all would see it."""
    is_blank = (times == 0) | (times == -1)
    stated = times[~is_blank] if is_blank.any() else times
    if not len(stated) or stated.min() < _FIRST_UNIX or times.max() < _OTHER_UNITS * times.min():
        return
    units = (np.log10(stated / _FIRST_UNIX) // 3).astype(np.int8)
    if (stated / 1e3**units >= _LAST_UNIX).any():
        return
    if is_blank.any():
        cell = table.cell(row := int(is_blank.argmax()), name)
        raise table.error(
            row, f"among Unix times, {cell!r:.60} looks like a missing one; fill it in, or delete the row"
        )
    cell = table.cell(row := int((units != np.bincount(units).argmax()).argmax()), name)
    raise table.error(row, f"the time {cell!r:.60} is in other units than most; write all in one, such as seconds")


def text_of(time: float, clock: Clock) -> str:
    """As `--at` takes it, and no earlier."""
    return str(np.datetime64(math.ceil(time * 86_400), "s")) if clock["format"] else f"{time:.17g}"


def time_of(text: str, clock: Clock, first: float, last: float) -> float:
    """What `--at` says, of edges from the time `first` to `last`. In smaller units it would show all of them."""
    time = math.nan
    with suppress(ValueError):
        time = day_of(text, clock["format"]) if clock["format"] else float(text)
    if not math.isfinite(time):
        kind = "a date, such as 2024-03-01 or 2024-03-01T12:30" if clock["format"] else "a number"
        raise UserError(f"--at must be {kind}, like the times in the column {clock['column']!r}; got {text!r:.60}")
    if time <= first or (not clock["format"] and time > _OTHER_UNITS * last > 0):
        where = "before every edge" if time <= first else "far after every edge"
        raise UserError(f"--at {text} lies {where}; use the units of the column {clock['column']!r}, or leave it out")
    return time
