"""Cells as numbers, with a decimal point or a decimal comma."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thanos_gnn.harness.datasets.tables.table import Table, beyond_ascii, first_row, matching

LARGEST = float(np.finfo(np.float32).max)
GAP = r"|NA|NaN|nan|NaT|(?i:n/a|#n/a|<na>|null)|\\N|\.|\?"
"""What programs write for a value that is missing."""
UNKNOWN = r"(?i:unknown|unlabell?ed)"
"""What people write for one."""
NO_VALUE = rf"{GAP}|{UNKNOWN}|(?i:none|missing|-|na|[+-]?nan)"
"""Among numbers or dates, these too can mean nothing else."""

_PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_DECORATED = r"[^\pL\pN]*\d[\d.,' ]*[^\pL\pN]*"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_UNIT = r"[\p{Sc}%]"
_LEAD = r"[+-]?[1-9]\d{0,2}"


class Numbers:
    """Reads columns of one table. Call `check` after the last, since all of them show which mark is the decimal one."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.decimal_marks: set[str] = set()
        self.thousands_marks: dict[str, str] = {}
        """Of each column that is known to have one."""
        self.doubts: dict[str, tuple[int, str, str]] = {}

    def read(self, name: str, role: str, cure: str, sure: bool = False) -> np.ndarray | None:
        """float64 with NaN for gaps. None if most cells are no numbers, unless the caller is `sure` that they are."""
        column = self.table.columns[name]
        kind, types = column.type, pa.types
        if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind) or types.is_boolean(kind):
            values = column.cast(pa.float64(), safe=False).to_numpy()
            bad = np.abs(values) > LARGEST
        elif (values := self._plain(column, name, role)) is not None:
            bad = np.abs(values) > LARGEST
        else:
            texts, codes = self.table.distinct(name)
            values, bad, resembles = self._parse(texts, codes, name, role)
            values, bad = values[codes], bad[codes]
            if bad.any() and not sure and 2 * resembles[codes].sum() <= bad.sum() + np.isfinite(values).sum():
                return None
        if bad.any():
            cell = self.table.cell(row := int(bad.argmax()), name)
            raise self.table.error(
                row, f"the {role} {name!r} holds {cell!r:.60}, which is not a finite float32 number; {cure}"
            )
        return values

    def check(self) -> None:
        """1,234 was read as a fraction. Refuse it unless the other cells show that this is right."""
        usual = set() if self.table.delimiter == ";" else {"."} - set(self.thousands_marks.values())
        for mark, (row, name, role) in self.doubts.items():
            if (self.decimal_marks or usual) != {mark}:
                raise self._ambiguous(mark, row, name, role)

    def _ambiguous(self, mark: str, row: int, name: str, role: str) -> Exception:
        cell = self.table.cell(row, name)
        return self.table.error(
            row,
            f"{cell!r} in the {role} {name!r} may be a fraction or a number of thousands; "
            f"write {cell.replace(mark, '')} or {cell}0, and likewise throughout",
        )

    def _plain(self, column: pa.ChunkedArray, name: str, role: str) -> np.ndarray | None:
        """The quick way, for a column that needs no tidying."""
        if name not in self.thousands_marks:
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                values = column.cast(pa.float64()).to_numpy()
                self._observe(".", column.fill_null(""), np.arange(len(values)), name, role)
                return values
        return None

    def _parse(self, texts: pa.Array, codes: np.ndarray, name: str, role: str) -> tuple[np.ndarray, ...]:
        """For each distinct text: its value, whether it is neither that nor a gap, and whether it resembles one."""
        known = self.thousands_marks.get(name)
        texts = _undecorated(texts)
        grouped = {mark: matching(texts, _thousands(mark)) for mark in ".,"}
        for mark, rows in grouped.items():
            if rows.any() or mark == known:
                doubtful = matching(texts, rf"{_LEAD}[{mark}]\d{{3}}")
                if doubtful.any() and matching(pc.filter(texts, ~(rows | doubtful)), rf".*[{mark}]\d+").any():
                    if not rows.any():  # unlike in training, this file shows the mark to be a decimal one
                        continue
                    raise self._ambiguous(mark, first_row(doubtful, codes), name, role)
                texts = pc.if_else(rows | doubtful, pc.replace_substring(texts, mark, ""), texts)
        pointed = pc.replace_substring(texts, ",", ".")
        plain = matching(pointed, _PLAIN)
        values = pc.if_else(plain, pointed, "nan").cast(pa.float64()).to_numpy()
        bad = ~(plain | matching(texts, NO_VALUE)) | (np.abs(values) > LARGEST)
        if not bad.any():
            for mark, rows in grouped.items():
                self.thousands_marks |= {name: mark} if rows.any() else {}
                self._observe(mark, pc.if_else(plain, texts, ""), codes, name, role)
        return values, bad, plain | matching(texts, _DECORATED)

    def _observe(self, mark: str, texts: pa.Array, codes: np.ndarray, name: str, role: str) -> None:
        places = pc.find_substring(texts, mark).to_numpy()
        if marked := (places >= 0).sum():
            doubtful = pc.binary_length(texts).to_numpy() == places + 4  # which spares most cells the pattern
            doubtful[doubtful] = matching(texts.filter(doubtful), rf"{_LEAD}[{mark}]\d{{3}}")
            if marked > doubtful.sum():
                self.decimal_marks.add(mark)
            if doubtful.any():
                self.doubts.setdefault(mark, (first_row(doubtful, codes), name, role))


def _thousands(mark: str) -> str:
    """A number in which `mark` can only set off thousands: it comes twice, or before the other mark."""
    group, fraction = rf"[{mark}]\d{{3}}", rf"[{'.,'.replace(mark, '')}]\d+"
    inner = r",\d{2,3}" if mark == "," else group  # India writes 12,34,567
    return rf"{_LEAD}(?:(?:{inner})+{group}(?:{fraction})?|{group}{fraction})"


def dotted_codes(texts: pa.Array) -> np.ndarray:
    """Marks addresses and versions. 192.168.102.230 is a number only beside others that can be no address."""
    address = matching(texts, rf"{_OCTET}(?:\.{_OCTET}){{3}}")
    grouped = matching(texts, _thousands("."))
    if (address | matching(texts, NO_VALUE)).all() or (address & ~grouped).any():
        grouped = grouped & ~address
    return matching(texts, r"\d+(?:\.\d+){2,}") & ~grouped


def _undecorated(texts: pa.Array) -> pa.Array:
    """Without spaces between thousands, and without a currency or percent sign if the column has just one."""
    texts = beyond_ascii(texts, ascii_digits)
    units = pc.extract_regex(texts, f"(?P<unit>{_UNIT})").flatten()[0].drop_null().unique()
    if len(units) == 1:
        texts = pc.replace_substring_regex(texts, f"^([+-]?){_UNIT} ?| ?{_UNIT}$", r"\1")
    spaced = matching(texts, rf"{_LEAD}(?:['\s]\d{{3}})+(?:[.,]\d+)?")
    texts = pc.if_else(spaced, pc.replace_substring_regex(texts, r"['\s]", ""), texts)
    return pc.if_else(matching(texts, "(?i:true)"), "1", pc.if_else(matching(texts, "(?i:false)"), "0", texts))


def ascii_digits(text: str) -> str:
    text = re.sub(r"\s", " ", text).translate(str.maketrans("−－．，’", "--.,'"))
    return re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text)
