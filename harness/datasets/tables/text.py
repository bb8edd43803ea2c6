"""Delimited text as people save it: which line is the header, what parts the cells, and which name each column has."""

import re
from collections.abc import Iterator
from itertools import accumulate, chain, islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thanos_gnn.harness.datasets.tables.ahead import ahead
from thanos_gnn.harness.datasets.tables.lines import blocks_of, count_breaks
from thanos_gnn.harness.datasets.tables.rows import COMMENTS, Rows, blank
from thanos_gnn.harness.datasets.tables.spill import Spill
from thanos_gnn.harness.datasets.tables.table import Headers, Table, check_header, numbered, plain_names
from thanos_gnn.harness.errors import UserError

DELIMITERS = ",;\t| "
HEADER_WITHIN_LINES = 50
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n)")
_MANY_CELLS = re.compile(r"(?:.*[_ ])?(?:features|feats|embeddings?|vector)")
"""A last name in the header that may stand for all remaining cells, as JODIE's does."""


class NoRows(UserError):
    """Only a part of a table may have none."""


class Line(NamedTuple):
    text: str
    start: int
    end: int


def read_text(path: Path, headers: Headers, spill: Spill, first_rules: bool) -> Table:
    """If none of `headers` is found, the table has no header and begins at its first line that is no comment."""
    with ahead(blocks_of(path, spill.space)) as blocks:
        return _read(path, blocks, headers, spill, first_rules)


def _read(path: Path, blocks: Iterator[bytes], headers: Headers, spill: Spill, first_rules: bool) -> Table:
    data, cure = next(blocks, b""), f"start the file with a header that names {' and '.join(map(repr, headers[0]))}"
    head = list(islice((line for line in _lines(data) if not line.text.startswith("#")), HEADER_WITHIN_LINES))
    if not head:
        raise NoRows(f"{path} is empty; {cure}")
    top, delimiter, has_header = _find_header(head, headers)
    top_line, header = _line_of(top, data), plain_names(top.text, delimiter)
    header = header if has_header else [""] * len(header)
    check_header(header, f"{path}, line {top_line}")
    for line in head[: head.index(top)] if has_header else ():  # a title may stand there, but no data
        if sum(map(bool, plain_names(line.text, delimiter))) >= max(sum(map(bool, header)), 2):
            where = f"{path}, line {_line_of(line, data)}"
            raise UserError(f"{where}: this row stands above the header; move it below, or delete it")

    rows = Rows(path, delimiter, header, top_line + 1 if has_header else top_line)
    *columns, lines = spill.joined(rows.split(chain([data[top.end if has_header else top.start :]], blocks))).columns
    table = Table(path, {}, lambda row: f"line {top_line if row < 0 else lines[row]}", spill, has_header, delimiter)
    _name_columns(table, columns, rows, quoted=_begin_with_quotes(head, top))
    if not table.columns:
        raise NoRows(f"{path} has no rows; {cure}")
    if not (has_header or first_rules):
        _check_comments(table, [line.text for line in _lines(data[: top.start])], columns[0], len(header))
    return table


def _name_columns(table: Table, columns: list[pa.ChunkedArray], rows: Rows, quoted: bool) -> None:
    """Those that are blank and have no name are left out."""
    header, filled = rows.header, len(columns)
    while filled > len(header) and _first_filled(columns[filled - 1]) is None:
        filled -= 1
    if table.has_header and filled > len(header):
        if _MANY_CELLS.fullmatch(header[-1]):
            lists = table.spill.joined(_as_lists(columns[len(header) - 1 : filled]))
            columns = [*columns[: len(header) - 1], *lists.columns]
        elif filled == len(header) + 1 and _are_row_names(columns[0], quoted):
            header = ["", *header]
            table.note("each row has one more cell than the header, so the first is read as its name, as R writes it")
    names = numbered(header + [""] * (len(columns) - len(header)))
    for place, (name, column) in enumerate(zip(names, columns, strict=False)):
        if place < len(header) and header[place]:
            table.columns[name] = column
        elif (row := _first_filled(column)) is not None:
            if place >= len(header):
                raise table.error(row, rows.ragged(len(columns)))
            table.columns[name] = column
    table.unnamed = frozenset(table.columns.keys() - header)


def _first_filled(column: pa.ChunkedArray) -> int | None:
    for first, run in _runs(column):
        if (row := pc.index(blank(run), False).as_py()) >= 0:
            return first + row
    return None


def _runs(column: pa.ChunkedArray) -> Iterator[tuple[int, pa.Array]]:
    """Each with the number of its first row."""
    return zip(accumulate(map(len, column.chunks), initial=0), column.chunks, strict=False)


def _check_comments(table: Table, above: list[str], first: pa.ChunkedArray, width: int) -> None:
    """Of the lines `above` a table that has no header, none may look like one of its rows."""
    doubtful = [text for text in above if text[1:2].strip("#% ") and len(plain_names(text, table.delimiter)) == width]
    if doubtful and pc.any(pc.match_substring_regex(first, "^[#%]")).as_py():
        problem = f"some ids start with # or %, so {doubtful[0]!r:.60} above this line may be a comment or a row"
        raise table.error(0, f"{problem}; start the file with a header")


def _begin_with_quotes(head: list[Line], top: Line) -> bool:
    return all(line.text.startswith('"') for line in head[head.index(top) :][:2])


def _are_row_names(column: pa.ChunkedArray, quoted: bool) -> bool:
    """Each differs from all others. Without R's quotes, only its numbers from 1 tell them from cells that shifted."""
    return pc.count_distinct(column).as_py() == len(column) if quoted else counts_from(1, column)


def counts_from(start: int, column: pa.ChunkedArray) -> bool:
    return all(run.equals(pa.array(start + first + np.arange(len(run))).cast(run.type)) for first, run in _runs(column))


def _as_lists(columns: list[pa.ChunkedArray]) -> Iterator[pa.Table]:
    for run in pa.table(columns, list(map(str, range(len(columns))))).to_batches(2**12):
        by_rows = np.arange(len(columns) * len(run)).reshape(len(columns), len(run)).T.ravel()
        cells = pa.concat_arrays(run.columns).take(by_rows)
        yield pa.table({"cells": pa.FixedSizeListArray.from_arrays(cells, len(columns))})


def _lines(data: bytes) -> Iterator[Line]:
    """Those that are not blank."""
    return (Line(text, *found.span()) for found in _LINE.finditer(data) if (text := found[1].decode()).strip())


def _line_of(line: Line, data: bytes) -> int:
    return 1 + count_breaks(data[: line.start])


def _find_header(head: list[Line], headers: Headers) -> tuple[Line, str, bool]:
    """Spaces are tried last, because a title has them between its words."""
    for delimiters in (DELIMITERS[:-1], DELIMITERS[-1]):
        found = []
        for line, delimiter in product(head, delimiters):
            names = set(numbered(plain_names(line.text, delimiter)))
            if names >= set(headers[0]):
                return line, delimiter, True
            ranks = [rank for rank, wanted in enumerate(headers) if names >= set(wanted)]
            found += [(rank, line.start, line, delimiter) for rank in ranks]
        if found:
            return *min(found, key=lambda match: match[:2])[2:], True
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
