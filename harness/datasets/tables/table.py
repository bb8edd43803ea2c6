"""A table, which can name the line of a row and keeps a record of how its columns were used."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thanos_gnn.harness.datasets.dataset import Column
from thanos_gnn.harness.datasets.limits import MOST_COLUMNS
from thanos_gnn.harness.datasets.tables.spill import Spill
from thanos_gnn.harness.errors import UserError

Headers = Sequence[tuple[str, ...]]
"""Sets of names, any one of which shows that a line is the header. Earlier ones are preferred."""
ROWS_AT_ONCE = 2**21


@dataclass
class Table:
    path: Path
    columns: dict[str, pa.ChunkedArray]
    """By their `plain_name`. One that has none is "column N"."""
    where: Callable[[int], str]
    """The place in the file of a row, or with -1 of the header."""
    spill: Spill
    has_header: bool = True
    delimiter: str = ""
    unnamed: frozenset[str] = frozenset()
    notes: list[str] = field(default_factory=list)
    uses: dict[str, Column] = field(default_factory=dict)
    lacking: dict[str, Path] = field(default_factory=dict)
    """For each column that only some parts have, a part with rows that lacks it."""
    spread_columns: list[str] = field(default_factory=list)
    """Those of the file that several `columns` have replaced."""
    first_rules: bool = False
    """It is read for a run whose schema has the first `rules`, and must give what it gave then."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def error(self, row: int, message: str) -> UserError:
        return UserError(f"{self.path}, {self.where(row)}: {message}")

    def note(self, message: str, row: int | None = None) -> None:
        self.notes.append(f"{self.path}: {message}" if row is None else f"{self.path}, {self.where(row)}: {message}")

    def use(self, name: str, role: str, kind: str = "") -> None:
        self.uses[name] = Column(self.path.name, name, role, kind)

    def leave_out(self, names: Iterable[str], reason: str) -> None:
        for name in (names := list(names)):
            self.use(name, "left out")
        if names:
            self.note(f"left out {listing(names)}: {reason}")

    def spread(self, name: str, columns: dict[str, pa.ChunkedArray]) -> None:
        del self.columns[name]
        self.columns |= columns
        self.spread_columns.append(name)

    def unused(self) -> list[str]:
        return [name for name in self.columns if name not in self.uses]

    def require(self, name: str, option: str) -> str:
        if name not in self.columns:
            found = listing(self.columns)
            raise self.error(-1, f"there is no column {name!r:.60}, only {found}; name the right one with {option}")
        return name

    def distinct(
        self, name: str, rows: slice = slice(None), out: np.ndarray | None = None
    ) -> tuple[pa.Array, np.ndarray]:
        """The column's values as trimmed text, and each row's number among them. Trimming may leave repeats."""
        column = self.columns[name][rows]
        codes = np.empty(len(column), np.int32) if out is None else out
        with self._naming_type(name):
            return _as_text(self._encode(_without_lists(column), codes)), codes

    def texts(self, name: str) -> pa.Array:
        """Each of the column's cells as trimmed text."""
        with self._naming_type(name):
            return _as_text(_without_lists(self.columns[name]).combine_chunks())

    @contextmanager
    def _naming_type(self, name: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            problem = f"the column {name!r} holds {self.columns[name].type!s:.60}"
            raise self.error(-1, f"{problem}; convert it, or leave it out with --ignore") from None

    def _encode(self, column: pa.ChunkedArray, codes: np.ndarray) -> pa.Array:
        """Each run is numbered after the values found so far, and is long enough to be worth hashing those again."""
        values, first = pa.nulls(0, column.type), 0
        while len(run := column[first : first + max(ROWS_AT_ONCE, 2 * len(values))]):
            if len(column) > ROWS_AT_ONCE:
                self.spill.release()
            encoded = pc.dictionary_encode(pa.chunked_array([values, *run.chunks]), null_encoding="encode")
            numbers = [chunk.indices.to_numpy() for chunk in encoded[len(values) :].chunks]
            np.concatenate(numbers, out=codes[first : first + len(run)])
            values, first = encoded.chunks[-1].dictionary, first + len(run)
        return values

    def cell(self, row: int, name: str) -> str:
        return str(self.columns[name][row].as_py()).strip()

    def begins_with_numbers(self, name: str) -> bool:
        """A glance at the first cells, which spares most columns of numbers the search for anything else."""
        try:
            return self.columns[name][:100].cast(pa.float64(), safe=False).null_count == 0
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return False

    def varies(self, name: str) -> bool:
        return not self.columns[name][1:].equals(self.columns[name][: max(len(self) - 1, 0)])

    def any_begins(self, name: str, pattern: str, rows: int | None = None) -> bool:
        """Whether the column is text, and one of its first `rows` begins so. It is far quicker than `distinct`."""
        column = self.columns[name][:rows]
        if column.type == pa.string_view():  # which pyarrow cannot search
            column = column.cast(pa.large_string())
        is_text = column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
        return is_text and bool(pc.any(pc.match_substring_regex(column, rf"^[\s\pZ]*{pattern}")).as_py())

    def drop_first_row(self) -> None:
        self.columns, where = {name: column[1:] for name, column in self.columns.items()}, self.where
        self.where = lambda row: where(row + 1)

    def drop_rows(self, marked: np.ndarray) -> None:
        whole, where = pa.table(self.columns), self.where
        runs = (slice(first, first + ROWS_AT_ONCE) for first in range(0, len(self), ROWS_AT_ONCE))
        kept = self.spill.joined(whole[rows].filter(~marked[rows]) for rows in runs)
        self.columns = dict(zip(self.columns, kept.columns, strict=True))
        self.where = lambda row: where(row if row < 0 else int(np.flatnonzero(~marked)[row]))


def _without_lists(column: pa.ChunkedArray) -> pa.ChunkedArray:
    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    return pc.binary_join(column.cast(pa.list_(pa.string())), "|") if is_list else column


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):  # whole numbers become floats in a column that has gaps
        values = pa.array([_float_text(value) for value in values.to_pylist()], pa.string())
    return pc.utf8_trim_whitespace(values.cast(pa.string()).fill_null(""))


def _float_text(value: float | None) -> str:
    return "" if value is None or value != value else repr(value).removesuffix(".0")


def first_row(marked: np.ndarray, codes: np.ndarray) -> int:
    """The first row whose distinct value is `marked`."""
    return int(marked[codes].argmax())


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$").to_numpy(zero_copy_only=False)


def beyond_ascii(texts: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """With `change` made to those that are not ASCII."""
    odd = pc.invert(pc.string_is_ascii(texts))
    return pc.replace_with_mask(texts, odd, pa.array(map(change, texts.filter(odd).to_pylist()), texts.type))


def canonical(text: str) -> str:
    """One form for texts that look the same: composed accents, and plain spaces for no-break ones."""
    return text if text.isascii() else re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFC", text))


def plain_name(cell: str) -> str:
    """A column's name in lower case, or "" for the names that pandas gives to a column without one."""
    name = " ".join(canonical(cell).lower().split())
    return "" if name.startswith(("unnamed: ", "__index_level_")) else name


def plain_names(line: str, delimiter: str = ",") -> list[str]:
    try:
        return list(map(plain_name, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))))
    except csv.Error:  # under the wrong delimiter, a wide header is one cell that is too long
        return []


def numbered(header: Sequence[str]) -> list[str]:
    return [name or f"column {place}" for place, name in enumerate(header, 1)]


def check_header(header: Sequence[str], where: str) -> None:
    if len(header) > MOST_COLUMNS:
        raise UserError(f"{where}: {len(header):,} columns are past the limit of {MOST_COLUMNS:,}; use an .npz")
    seen: set[str] = set()
    for name in numbered(header):
        if name in seen:
            raise UserError(f"{where}: two columns are called {name!r:.60}; rename or delete one")
        seen.add(name)


def listing(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    shown = ", ".join(f"{name!r:.40}" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
