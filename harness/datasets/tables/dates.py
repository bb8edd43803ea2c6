"""Cells as days since 1970."""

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


def read_days(table: Table, name: str, preferred: str, cure: str, sure: bool = False) -> tuple[np.ndarray, str] | None:
    """Days with NaN for gaps, and the format that they have. None if most cells are no dates, unless `sure`.

    The `preferred` format, if any, is tried first, and so settles whether the day or the month comes first.
    """
    column = table.columns[name]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _days(pd.Series(column.cast(pa.timestamp("us"), safe=False).to_numpy()), ISO), ISO
    texts, codes = table.distinct(name)
    texts, filled = beyond_ascii(texts, canonical), ~matching(texts, NO_VALUE)
    cells = pc.replace_substring_regex(texts, " UTC$", "").to_pandas().where(filled)
    if preferred and not np.isnan((days := _days(cells, preferred))[filled]).any():
        return days[codes], preferred
    resembles = matching(texts, _LIKE_A_DATE)
    if not filled.any() or not (sure or 2 * resembles[codes].sum() > filled[codes].sum()):
        return (np.full(len(codes), np.nan), ISO) if sure else None
    sample = cells[resembles][:1]
    readings = {form: _days(cells, form) for form in _FORMATS if np.isfinite(_days(sample, form)).any()}
    whole = [form for form, days in readings.items() if not np.isnan(days[filled]).any()]
    if not whole:
        unread = min((np.isnan(days) & filled for days in readings.values()), key=np.sum, default=filled)
        cell = table.cell(row := first_row(unread, codes), name)
        raise table.error(row, f"the column {name!r} holds {cell!r:.60}, which is not a date like the rest; {cure}")
    if (differs := (readings[whole[0]] != readings[whole[-1]]) & filled).any():
        cell = table.cell(row := first_row(differs, codes), name)
        raise table.error(
            row,
            f"{cell!r} in the column {name!r} may have the day or the month first; "
            f"give --date-format {whole[0]!r} or --date-format {whole[-1]!r}",
        )
    return readings[whole[0]][codes], whole[0]


def _days(cells: pd.Series, form: str) -> np.ndarray:
    """NaN where a cell does not have this format. A time with no zone counts as UTC."""
    try:
        times = pd.to_datetime(cells, format=form, utc=True, errors="coerce")
    except ValueError as error:
        raise UserError(f"--date-format {form!r} is no strptime format ({error})") from None
    return (times.dt.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
