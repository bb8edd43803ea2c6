"""Delimited text as people save it: find the header and the delimiter, and let pyarrow split the rest."""

import codecs
import re
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate, chain, islice, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from thanos_gnn.harness.datasets.limits import MOST_UNPACKED_BYTES
from thanos_gnn.harness.datasets.memory import require_memory, spill_folder
from thanos_gnn.harness.datasets.tables.spill import joined
from thanos_gnn.harness.datasets.tables.table import Headers, Table, check_header, numbered, plain_names
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import progress

DELIMITERS = ",;\t| "
HEADER_WITHIN_LINES = 50
COMMENTS = ("#", "%")
_BYTES_AT_ONCE = 2**25
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n)")
_QUOTED = '"[^"]*(?:""[^"]*)*"'
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_MANY_CELLS = re.compile(r"(?:.*[_ ])?(?:features|feats|embeddings?|vector)")
"""A last name in the header that may stand for all remaining cells, as JODIE's does."""


class NoRows(UserError):
    """Only a part of a table may have none."""


class Line(NamedTuple):
    text: str
    start: int
    end: int


def read_text(path: Path, headers: Headers, first_rules: bool = False) -> Table:
    """If none of `headers` is found, the table has no header and begins at its first line that is no comment."""
    runs = _runs(path)
    data, next_line = next(runs)
    head = list(islice((line for line in _lines(data) if not line.text.startswith("#")), HEADER_WITHIN_LINES))
    if not head:
        raise NoRows(f"{path} is empty; start the file with a header that names {_both(headers[0])}")
    top, delimiter, has_header = _find_header(head, headers)
    top_line, header = _line_at(data, top.start), plain_names(top.text, delimiter)
    header = header if has_header else [""] * len(header)
    check_header(header, f"{path}, line {top_line}")
    for line in head[: head.index(top)] if has_header else ():  # a title may stand there, but no data
        if sum(map(bool, plain_names(line.text, delimiter))) >= max(sum(map(bool, header)), 2):
            where = f"{path}, line {_line_at(data, line.start)}"
            raise UserError(f"{where}: this row stands above the header; move it below, or delete it")
    above = [] if has_header or first_rules else [line.text for line in _lines(data[: top.start])]
    del data[: top.end if has_header else top.start]
    rows = _Rows(path, delimiter, header, top_line, top_line + has_header)
    columns, place_of = (
        (rows.split(data), rows.where) if spill_folder() is None else _spill(rows, data, next_line, runs)
    )
    table = Table(path, {}, place_of, has_header, delimiter)
    filled = len(columns)
    while filled > len(header) and pc.all(_blank(columns[filled - 1]), min_count=0).as_py():
        filled -= 1
    if has_header and filled > len(header):
        if _MANY_CELLS.fullmatch(header[-1]):
            columns = [*columns[: len(header) - 1], _as_lists(columns[len(header) - 1 : filled])]
        elif filled == len(header) + 1 and _are_row_names(columns[0], quoted=_begin_with_quotes(head, top)):
            header = ["", *header]
            table.note("each row has one more cell than the header, so the first is read as its name, as R writes it")
    names = numbered(header + [""] * (len(columns) - len(header)))
    for place, (name, column) in enumerate(zip(names, columns, strict=False)):
        if place < len(header) and header[place]:
            table.columns[name] = column
        elif (row := pc.index(_blank(column), False).as_py()) >= 0:
            if place >= len(header):
                raise table.error(row, rows.ragged(len(columns)))
            table.columns[name] = column
    if not table.columns:
        raise NoRows(f"{path} has no rows; start the file with a header that names {_both(headers[0])}")
    table.unnamed = frozenset(table.columns.keys() - header)
    doubtful = [text for text in above if text[1:2].strip("#% ") and len(plain_names(text, delimiter)) == len(header)]
    if doubtful and pc.any(pc.match_substring_regex(columns[0], "^[#%]")).as_py():
        problem = f"some ids start with # or %, so {doubtful[0]!r:.60} above this line may be a comment or a row"
        raise table.error(0, f"{problem}; start the file with a header")
    return table


def _begin_with_quotes(head: list[Line], top: Line) -> bool:
    return all(line.text.startswith('"') for line in head[head.index(top) :][:2])


def _are_row_names(column: pa.ChunkedArray, quoted: bool) -> bool:
    """Each differs from all others. Without R's quotes, only its numbers from 1 tell them from cells that shifted."""
    return pc.count_distinct(column).as_py() == len(column) if quoted else counts_from(1, column)


def counts_from(start: int, column: pa.ChunkedArray) -> bool:
    firsts = accumulate(map(len, column.chunks), initial=start)
    return all(
        run.equals(pa.array(np.arange(first, first + len(run))).cast(run.type))
        for first, run in zip(firsts, column.chunks, strict=False)
    )


def _as_lists(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    def runs() -> Iterator[pa.Table]:
        for run in pa.table(columns, list(map(str, range(len(columns))))).to_batches(2**12):
            by_rows = np.arange(len(columns) * len(run)).reshape(len(columns), len(run)).T.ravel()
            cells = pa.concat_arrays(run.columns).take(by_rows)
            yield pa.table({"cells": pa.FixedSizeListArray.from_arrays(cells, len(columns))})

    return joined(runs())["cells"]


def first_bytes(path: Path) -> bytes:
    """Enough to tell a format by."""
    with _opened(path) as stream:
        return stream.read(64)


def whole_text(path: Path) -> bytes:
    return b"".join(run for run, _ in _runs(path))


@contextmanager
def _opened(path: Path) -> Iterator[pa.NativeFile]:
    try:
        with pa.input_stream(path, compression=_COMPRESSIONS.get(path.suffix.lower())) as stream:
            yield stream
    except OSError as error:
        raise UserError(f"cannot read {path} ({error}); check that it is whole and can be opened") from None


def _runs(path: Path) -> Iterator[tuple[bytearray, int]]:
    """Whole rows, unpacked and checked as UTF-8, each run with the number of the line after it.

    Unless spilling there is one run. The last ends with a blank line, so that even a header alone has a row below it.
    """
    line, data = 1, bytearray()
    try:
        size = _BYTES_AT_ONCE if spill_folder() else _unpacked_size(path) + 1
        require_memory(0, path, spills=3 * size)
        with _opened(path) as stream:
            while True:
                more = stream.read_buffer(size)
                data += more
                ended, more = len(more) < size, None
                if line == 1 and data.startswith(codecs.BOM_UTF8):
                    del data[: len(codecs.BOM_UTF8)]
                if ended:
                    data += b"\n\n\n"
                    rest = bytearray()
                else:
                    rest = data[(cut := _end_of_rows(data)) :]
                    del data[cut:]
                if not data.isascii():
                    data.decode()
                line += 0 if ended else _line_at(data, len(data)) - 1
                if data:
                    yield data, line
                if ended:
                    return
                data = rest
    except UnicodeDecodeError as error:
        where = f"{path}, line {line - 1 + _line_at(data, error.start)}"
        raise UserError(f"{where}: this is not UTF-8 text; save the file as CSV in UTF-8") from None


def _end_of_rows(data: bytearray) -> int:
    """After the last line break that lies in no quoted cell. With a stray quote, after the last of all."""
    mark = b"\n" if b"\n" in data else b"\r"
    last = cut = data.rfind(mark, 0, -1) + 1
    quotes = data.count(b'"', 0, cut)
    while quotes % 2 and cut > len(data) // 2:
        above = data.rfind(mark, 0, data.rfind(b'"', 0, cut)) + 1
        quotes, cut = quotes - data.count(b'"', above, cut), above
    return cut if cut > len(data) // 2 else last


def _spill(
    top: "_Rows", data: bytearray, next_line: int, runs: Iterator[tuple[bytearray, int]]
) -> tuple[list[pa.ChunkedArray], Callable[[int], str]]:
    """The columns of all runs, and the place in the file of each of their rows."""
    starts, splitters = [0], []

    def parts() -> Iterator[pa.Table]:
        line, width = top.first_line, 0
        for run, following in chain([(data, next_line)], runs):
            splitters.append(rows := _Rows(top.path, top.delimiter, top.header, top.header_line, line))
            columns = rows.split(run)
            if len(columns[0]) and len(columns) != (width := width or len(columns)):
                raise UserError(f"{top.path}, {rows.where(0)}: {rows.ragged(len(columns))}")
            starts.append(starts[-1] + len(columns[0]))
            if len(columns[0]) or not width:
                yield pa.table(columns, list(map(str, range(len(columns)))))
            line = following
            bar.update(len(run))

    def where(row: int) -> str:
        run = max(bisect(starts, row) - 1, 0)
        return splitters[run].where(row - starts[run])

    size = 0 if top.path.suffix.lower() in _COMPRESSIONS else top.path.stat().st_size
    with progress(f"reading {top.path.name}", size, "B") as bar:
        return joined(parts()).columns, where


def _unpacked_size(path: Path) -> int:
    with _opened(path) as stream:
        if stream.seekable():
            return stream.size()
        size, buffer = 0, bytearray(2**20)
        while read := stream.readinto(buffer):
            if (size := size + read) > MOST_UNPACKED_BYTES:
                limit = f"{MOST_UNPACKED_BYTES / 1e9:g} GB"
                raise UserError(f"{path} unpacks to more than the limit of {limit}; unpack it, or save it as Parquet")
        return size


def _lines(data: bytearray) -> Iterator[Line]:
    """Those that are not blank."""
    return (Line(text, *found.span()) for found in _LINE.finditer(data) if (text := found[1].decode()).strip())


def _line_at(data: bytearray, offset: int) -> int:
    return 1 + data.count(b"\n", 0, offset) + data.count(b"\r", 0, offset) - data.count(b"\r\n", 0, offset)


def _find_header(head: list[Line], headers: Headers) -> tuple[Line, str, bool]:
    """Spaces are tried last, because a title has them between its words."""
    for delimiters in (DELIMITERS[:-1], DELIMITERS[-1]):
        found = []
        for line, delimiter in product(head, delimiters):
            names = set(numbered(plain_names(line.text, delimiter)))
            if names >= set(headers[0]):
                return line, delimiter, True
            found += [(rank, line.start, line, delimiter) for rank, own in enumerate(headers) if names >= set(own)]
        if found:
            return *min(found, key=lambda own: own[:2])[2:], True
    first = next((line for line in head if not line.text.startswith(COMMENTS)), head[0])
    delimiter = next((mark for mark in "\t;,| " if len(plain_names(first.text, mark)) > 1), ",")
    return first, delimiter, _lacks_one_name(head[head.index(first) :][:2], delimiter)


def _lacks_one_name(lines: list[Line], delimiter: str) -> bool:
    """Whether the first is a header as R writes it, above a row that begins with its own name."""
    if len(lines) < 2:
        return False
    names, cells = (plain_names(line.text, delimiter) for line in lines)
    has_name = lines[1].text.startswith(('"', f"1{delimiter}"))
    return has_name and len(cells) == len(names) + 1 and not any(map(str.isdecimal, names))


def _both(names: tuple[str, ...]) -> str:
    return " and ".join(map(repr, names))


def _blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.or_(pc.equal(column, ""), pc.utf8_is_space(column))


class _Rows:
    """Splits what lies below the header, and remembers enough to find a row's line again."""

    def __init__(self, path: Path, delimiter: str, header: list[str], header_line: int, first_line: int) -> None:
        self.path, self.delimiter, self.header = path, delimiter, header
        self.header_line, self.first_line = header_line, first_line
        self.skipped: list[int] = []
        self.misfit: Any = None

    def split(self, data: bytearray) -> list[pa.ChunkedArray]:
        """The columns as text, without blank rows, comments and repeats of the header."""
        data = self._unpadded(data)
        self._check_quotes(data)
        first = self._first_row(data)
        width = len(self.header) if first is None else len(plain_names(first.text, self.delimiter))
        if first is not None and any(self.header[width:]):
            raise self._error(data, first.start, self.ragged(width))
        names = list(map(str, range(width)))
        try:
            cells = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(use_threads=False, block_size=2**24, column_names=names),  # threads lose row numbers
                csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=self._skip,
                ),
                csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid as error:
            if self.misfit is None or first is None:
                raise UserError(f"cannot read {self.path} ({error!s:.100}); a row may be at most 16 MB") from None
            # Rows may all end in spare delimiters. If only some do, cells may have shifted.
            if self.misfit.actual_columns == len(self.header):
                raise self._error(data, first.start, self.ragged(width)) from None
            found = re.search(rb"(?<=[\r\n])%b[\r\n]" % re.escape(self.misfit.text.encode()), data)
            raise self._error(data, found.start() if found else 0, self.ragged(self.misfit.actual_columns)) from None
        self.dropped = self._without_data(cells)
        self.breaks = self._breaks(cells) if b'"' in data else np.empty(0, int)
        return [_without(column, self.dropped) for column in cells.columns]

    @staticmethod
    def _breaks(cells: pa.Table) -> np.ndarray:
        """For each line break within a cell, its row."""
        counts = sum(pc.count_substring(own, "\n").to_numpy() for own in cells.columns)
        return np.arange(len(cells)).repeat(counts)

    def where(self, row: int) -> str:
        if row < 0:
            return f"line {self.header_line}"
        parsed = _before_dropping(row, self.dropped)
        breaks = np.searchsorted(self.breaks, parsed)
        return f"line {self.first_line + _before_dropping(parsed, np.array(self.skipped, int)) + breaks}"

    def ragged(self, width: int) -> str:
        return (
            f"the {'header' if any(self.header) else 'first row'} has {len(self.header)} cells and this row has "
            f"{width}; give it one cell a column, with quotes around any that holds {self.delimiter!r}"
        )

    def _error(self, data: bytearray, offset: int, message: str) -> UserError:
        return UserError(f"{self.path}, line {self.first_line - 1 + _line_at(data, offset)}: {message}")

    def _unpadded(self, data: bytearray) -> bytearray:
        """pyarrow sees a quote only at the very start of a cell, and takes each space for a delimiter."""
        padding = (b"  ", b"\n ", b"\r ") if self.delimiter == " " else (b' "',) if b'"' in data else ()
        if not (any(own in data for own in padding) or data.startswith(b" ")):
            return data
        return bytearray(re.sub(f"(?<![^{self.delimiter}\r\n])(?: *({_QUOTED})| +)".encode(), rb"\1", data))

    def _check_quotes(self, data: bytearray) -> None:
        """pyarrow would let a stray quote swallow the rows below it."""
        if b'"' in data:
            ends = f"{self.delimiter}\r\n"
            cells = f'^(?:(?:{_QUOTED} *|[^"{ends}][^{ends}]*)?[{ends}])*'
            if rest := pc.replace_substring_regex(pa.scalar(data, pa.large_binary()), cells, "").as_py():
                cure = "close each quote, and double any inside a cell"
                raise self._error(data, len(data) - len(rest), f"cannot split this row; {cure}")

    def _first_row(self, data: bytearray) -> Line | None:
        cell = f"(?:{_QUOTED})?[^{self.delimiter}\r\n]*"
        for found in re.finditer(f"(?=[^\r\n]){cell}(?:[{self.delimiter}]{cell})*".encode(), data):
            if not self._is_filler(text := found[0].decode()):
                return Line(text, *found.span())
        return None

    def _is_filler(self, text: str) -> bool:
        """A blank row or a comment. Below a header, a row with several cells is data even if its id is "#7"."""
        is_comment = text.startswith(COMMENTS) and not (any(self.header) and self.delimiter in text)
        return is_comment or not text.replace(self.delimiter, "").replace('"', "").strip()

    def _skip(self, row: Any) -> str:
        if self._is_filler(row.text):
            self.skipped.append(row.number - 1)
            return "skip"
        self.misfit = row
        return "error"

    def _without_data(self, cells: pa.Table) -> np.ndarray:
        """The parsed rows that are blank, repeat the header or, where there is no header, are comments."""
        first = cells.column(0)
        if not any(self.header):
            doubtful = pc.or_(*(pc.or_(pc.equal(first, mark), pc.starts_with(first, f"{mark} ")) for mark in COMMENTS))
        else:
            doubtful = pc.equal(pc.ascii_lower(first), self.header[0])
        rows = pc.indices_nonzero(pc.or_(doubtful, _blank(first))).to_numpy().astype(np.int64)
        if not len(rows):
            return rows
        some = cells.take(rows)
        blank, repeated = np.ones(len(rows), bool), np.ones(len(rows), bool)
        for name, column in zip(self.header + [""] * some.num_columns, some.columns, strict=False):
            blank &= _blank(column).to_numpy()
            repeated &= pc.equal(pc.utf8_lower(pc.utf8_trim_whitespace(column)), name).to_numpy()
        return rows[blank | (repeated if any(self.header) else doubtful.take(rows).to_numpy())]


def _without(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    """Blank rows are mostly the last ones, which can go without a copy."""
    if not len(rows) or rows[0] == len(column) - len(rows):
        return column[: len(column) - len(rows)]
    keep = np.ones(len(column), bool)
    keep[rows] = False
    return column.filter(keep)


def _before_dropping(row: int, dropped: np.ndarray) -> int:
    """The number that `row` had before the sorted rows `dropped` were taken out."""
    return row + int(np.searchsorted(dropped - np.arange(len(dropped)), row, "right"))
