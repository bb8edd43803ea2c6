"""Splitting the rows of delimited text into cells, with pyarrow."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from thanos_gnn.harness.datasets.limits import MOST_ROW_BYTES
from thanos_gnn.harness.datasets.tables.lines import count_breaks
from thanos_gnn.harness.datasets.tables.table import plain_names
from thanos_gnn.harness.errors import UserError

COMMENTS = ("#", "%")
_QUOTED = '"[^"]*(?:""[^"]*)*"'


def blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.or_(pc.equal(column, ""), pc.utf8_is_space(column))


class Rows:
    """What lies below a header, from `line` on. Where there is no header, all of its names are empty."""

    def __init__(self, path: Path, delimiter: str, header: list[str], line: int) -> None:
        self.path, self.delimiter, self.header, self.line = path, delimiter, header, line
        self.width, self.first_line = len(header), 0
        """Of the first row, once it is found. All rows must be as wide."""

    def split(self, blocks: Iterable[bytes]) -> Iterator[pa.Table]:
        """Runs of cells as text, and a last column with each row's line. Only a table with no rows has an empty run.

        Blank rows, comments and repeats of the header are left out.
        """
        rest, count = b"", 0
        for block in blocks:
            data, rest = self._whole_rows(rest + block)
            if data and len(run := self._run(self._unpadded(data))):
                count += len(run)
                yield run
            if len(rest) > MOST_ROW_BYTES:
                break
        if rest:
            raise self._error(self.line, "cannot split this row; close each quote, and double any inside a cell")
        if not count:
            yield pa.schema(self._columns()).append(pa.field("line", pa.int64())).empty_table()

    def ragged(self, width: int) -> str:
        return (
            f"the {'header' if any(self.header) else 'first row'} has {len(self.header)} cells and this row has "
            f"{width}; give it one cell a column, with quotes around any that holds {self.delimiter!r}"
        )

    def _error(self, line: int, message: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {message}")

    def _columns(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(map(str, range(self.width)), pa.string())

    def _whole_rows(self, data: bytes) -> tuple[bytes, bytes]:
        """Those whose quotes are all closed, and the rest. pyarrow would let a stray quote swallow the rows below."""
        if b'"' not in data:
            return data, b""
        ends = f"{self.delimiter}\r\n"
        cell = f' *(?:{_QUOTED} *|[^" {ends}][^{ends}]*)?'
        rows = f"^(?:(?:{cell}[{self.delimiter}])*{cell}[\r\n])*"
        rest = pc.replace_substring_regex(pa.scalar(data, pa.large_binary()), rows, "").as_py()
        return data[: len(data) - len(rest)], rest

    def _unpadded(self, data: bytes) -> bytes:
        """pyarrow sees a quote only at the very start of a cell, and takes each space for a delimiter."""
        paddings = (b"  ", b"\n ", b"\r ") if self.delimiter == " " else (b' "',) if b'"' in data else ()
        if not (any(padding in data for padding in paddings) or data.startswith(b" ")):
            return data
        return re.sub(f"(?<![^{self.delimiter}\r\n])(?: *({_QUOTED})| +)".encode(), rb"\1", data)

    def _run(self, data: bytes) -> pa.Table:
        if not self.first_line:
            self._find_first_row(data)
        skipped: list[int] = []
        misfits: list[Any] = []

        def skip(row: Any) -> str:
            skipped.append(row.number - 1)
            if not (misfits or self._is_filler(row.text)):
                misfits.append(row)
            return "skip"

        columns = self._columns()
        cells = csv.read_csv(  # threads would lose the rows' numbers
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=[*columns]),
            csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skip
            ),
            csv.ConvertOptions(check_utf8=False, column_types=columns),
        )
        parsed = np.ones(len(cells) + len(skipped), bool)
        parsed[skipped] = False
        lines = self._lines(data, cells, parsed)
        for row in misfits:  # Rows may all end in spare delimiters. If only some do, cells may have shifted.
            if row.actual_columns == len(self.header):
                raise self._error(self.first_line, self.ragged(self.width))
            raise self._error(lines[row.number - 1], self.ragged(row.actual_columns))
        has_data = self._have_data(cells)
        run = cells.append_column("line", pa.array(lines[parsed]))
        return run if has_data.all() else run.filter(has_data)

    def _find_first_row(self, data: bytes) -> None:
        cell = f"(?:{_QUOTED})?[^{self.delimiter}\r\n]*"
        for found in re.finditer(f"(?=[^\r\n]){cell}(?:[{self.delimiter}]{cell})*".encode(), data):
            if not self._is_filler(found[0].decode()):
                self.width = len(plain_names(found[0].decode(), self.delimiter))
                self.first_line = self.line + count_breaks(data[: found.start()])
                if any(self.header[self.width :]):
                    raise self._error(self.first_line, self.ragged(self.width))
                return

    def _is_filler(self, text: str) -> bool:
        """A blank row or a comment. Below a header, a row with several cells is data even if its id is "#7"."""
        is_comment = text.startswith(COMMENTS) and not (any(self.header) and self.delimiter in text)
        return is_comment or not text.replace(self.delimiter, "").replace('"', "").strip()

    def _lines(self, data: bytes, cells: pa.Table, parsed: np.ndarray) -> np.ndarray:
        """On which each row of `data` begins, whether it was `parsed` into `cells` or not."""
        heights = np.ones(len(parsed), np.int64)
        if b'"' in data and count_breaks(data) > len(parsed):
            heights[parsed] += sum(pc.count_substring_regex(column, "\r\n?|\n").to_numpy() for column in cells.columns)
        lines = self.line + heights.cumsum() - heights
        self.line += int(heights.sum())
        return lines

    def _have_data(self, cells: pa.Table) -> np.ndarray:
        """False for rows that are blank, repeat the header or, where there is no header, are comments."""
        first = cells.column(0)
        if any(self.header):
            doubtful = pc.equal(pc.ascii_lower(first), self.header[0])
        else:
            doubtful = pc.or_(*(pc.or_(pc.equal(first, mark), pc.starts_with(first, f"{mark} ")) for mark in COMMENTS))
        has_data = ~pc.or_(doubtful, blank(first)).to_numpy()
        if len(rows := np.flatnonzero(~has_data)):
            empty, repeated = np.ones((2, len(rows)), bool)
            for name, column in zip(self.header + [""] * self.width, cells.take(rows).columns, strict=False):
                empty &= blank(column).to_numpy()
                repeated &= pc.equal(pc.utf8_lower(pc.utf8_trim_whitespace(column)), name).to_numpy()
            has_data[rows] = ~(empty | (repeated if any(self.header) else doubtful.take(rows).to_numpy()))
        return has_data
