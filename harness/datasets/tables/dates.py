"""Cells as days since 1970."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from thanos_gnn.harness.datasets.tables.numbers import NO_VALUE
from thanos_gnn.harness.datasets.tables.table import Table, beyond_ascii, canonical, first_row, matching
from thanos_gnn.harness.errors import UserError

ISO = "ISO8601"
_NUMERIC = [
    mark.join((*order, year)) for mark in "/.-" for year in ("%Y", "%y") for order in (("%d", "%m"), ("%m", "%d"))
]
_WORDED = ["%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%d-%b-%y"]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_FORMATS = [ISO, *map("".join, product([*_NUMERIC, *_WORDED], _TIMES))]
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\pL*"
_LIKE_A_DATE = rf"(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[- ]{_MONTH}[- ]\d+|{_MONTH} \d\d?, \d+)(?:[ T,]+\d.*)?"
_YEAR = r"(?:1[5-9]|2[01])\d\d"
_GLANCE = 1000
_WITH_FIRST_YEAR = re.compile(rf"(.*%y.*) from ({_YEAR})")


def read_days(table: Table, name: str, given: str, cure: str, trained: str = "") -> tuple[np.ndarray, str] | None:
    """Days with NaN for gaps, and the format that they have. None if most cells are no dates, and none were `trained`.

    The format that the user has `given`, or else that of training, is tried first, and so settles what is ambiguous.
    """
    column = table.columns[name]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _days(pd.Series(column.cast(pa.timestamp("us"), safe=False).to_numpy()), ISO), ISO
    texts, codes = table.distinct(name)
    texts = beyond_ascii(texts, canonical)
    cells, form = _cells(texts), given or trained
    filled = cells.notna().to_numpy()
    if not (trained or filled.any()):
        return (np.full(len(codes), np.nan), given) if given else None
    if not form or np.isnan((days := _days(cells, form))[filled]).any():
        resembles = matching(texts, _LIKE_A_DATE)
        if not (trained or 2 * resembles[codes].sum() > filled[codes].sum()):
            return None
        days, form = _only_reading(table, name, cells, codes, cells[resembles][:1], cure)
    if (ahead := _ahead(days, form)).any():
        cell, past = f"{table.cell(row := first_row(ahead, codes), name)!r} in the column {name!r}", _in_the_past(form)
        if form != given and not table.first_rules:
            choice = f"give --date-format {past!r} for years from then on, or --date-format '{form} from 2000'"
            raise table.error(row, f"{cell} may be of this century or the last; {choice}")
        table.note(f"{cell} is read as a future date; --date-format {past!r} puts it in the past", row)
    return days[codes], form


def _only_reading(
    table: Table, name: str, cells: pd.Series, codes: np.ndarray, sample: pd.Series, cure: str
) -> tuple[np.ndarray, str]:
    """The days of the distinct `cells` in the one format that fits them all, and that format."""
    filled = cells.notna().to_numpy()
    readings = {form: _days(cells, form) for form in _FORMATS if np.isfinite(_days(sample, form)).any()}
    whole = [form for form, days in readings.items() if not np.isnan(days[filled]).any()]
    if not whole:
        unread = min((np.isnan(days) & filled for days in readings.values()), key=np.sum, default=filled)
        cell = table.cell(row := first_row(unread, codes), name)
        raise table.error(row, f"the column {name!r} holds {cell!r:.60}, which is not a date like the rest; {cure}")
    if (differs := (readings[whole[0]] != readings[whole[-1]]) & filled).any():
        cell = table.cell(row := first_row(differs, codes), name)
        one, other = (_in_the_past(f) if _ahead(readings[f], f).any() else f for f in (whole[0], whole[-1]))
        raise table.error(
            row,
            f"{cell!r} in the column {name!r} may have the day or the month first; "
            f"give --date-format {one!r} or --date-format {other!r}",
        )
    return readings[whole[0]], whole[0]


def holds_dates(table: Table, name: str, given: str) -> bool:
    """By a glance at the first cells, which need not be right."""
    kind = table.columns[name].type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return True
    if not table.any_begins(name, r".*\d", _GLANCE):
        return False
    texts, _ = table.distinct(name, slice(_GLANCE))
    texts = texts.filter(~matching(texts, NO_VALUE))
    return 2 * matching(texts, _LIKE_A_DATE).sum() > len(texts) or fits(texts, given)


def day_of(text: str, form: str) -> float:
    """Of one date, in ISO's format or else in this one. NaN if it has neither."""
    cell = _cells(pa.array([text.strip()]))
    return next((day for day in (_days(cell, each)[0] for each in (ISO, form)) if not np.isnan(day)), np.nan)


def fits(texts: pa.Array, form: str) -> bool:
    return bool(form) and not np.isnan(_days(_cells(texts).dropna(), form)).any()


def dotted_dates(texts: pa.Array) -> np.ndarray:
    """Marks those with a whole year, and those like 15.10.11 if one like 15.01.11 shows that they are no versions."""
    padded = matching(texts, r"\d\d\.\d\d\.\d\d")
    shown = (padded & matching(texts, r"(?:.*\.)?0.*")).any()
    return matching(texts, rf"\d\d?\.\d\d?\.{_YEAR}|{_YEAR}\.\d\d?\.\d\d?") | (padded & shown)


def _cells(texts: pa.Array) -> pd.Series:
    return pc.replace_substring_regex(texts, " UTC$", "").to_pandas().where(~matching(texts, NO_VALUE))


def _ahead(days: np.ndarray, form: str) -> np.ndarray:
    """Marks the dates that lie in a later year than this only because strptime guessed their century."""
    guessed = "%y" in form and not _WITH_FIRST_YEAR.fullmatch(form)
    return guessed & (days >= (np.datetime64("today", "Y") + 1).astype("datetime64[D]").astype(int))


def _in_the_past(form: str) -> str:
    return f"{form} from {np.datetime64('today', 'Y') - 99}"


def _days(cells: pd.Series, form: str) -> np.ndarray:
    """NaN where a cell does not have this format. A time with no zone counts as UTC."""
    century = _WITH_FIRST_YEAR.fullmatch(form)
    try:
        times = pd.to_datetime(cells, format=century[1] if century else form, utc=True, errors="coerce")
    except ValueError as error:
        raise UserError(f"--date-format {form!r} is no strptime format ({error})") from None
    if century:
        late = (times.dt.year - int(century[2])) // 100
        for centuries in late.dropna().unique():
            times[late == centuries] -= pd.DateOffset(years=100 * int(centuries))
    return (times.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
