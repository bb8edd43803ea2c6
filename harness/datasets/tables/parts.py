"""One table from a folder of parts, as Spark, Hive and Dask write them."""

from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from thanos_gnn.harness.datasets.tables.table import ROWS_AT_ONCE, Table, check_header, plain_name
from thanos_gnn.harness.errors import UserError

_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def parts_of(folder: Path) -> list[Path]:
    """In the order of their paths. Names that start with . or _ are the writer's own records."""
    files: list[Path] = []
    for path in folder.iterdir():
        if not path.name.startswith((".", "_")):
            files += parts_of(path) if path.is_dir() else [path]
    return sorted(files, key=str)


def united(folder: Path, parts: list[Table], first_rules: bool) -> Table:
    """With every column that any part has. A part that lacks one has gaps there."""
    first = parts[0]
    for part in parts[1:]:
        if part.has_header != first.has_header:
            raise UserError(f"{first.path} and {part.path} begin differently; give every part the header, or none")
        if not part.has_header and _top(part) == _top(first):  # a header in the user's own words, or a repeated edge
            part.drop_first_row()
    for part in parts:
        _add_keys(part, folder, first_rules)
    models = parts[:1] if first_rules else parts
    names = list(dict.fromkeys(name for part in models for name in part.columns))
    check_header(names, str(folder))
    starts = [0, *accumulate(map(len, parts))]

    def where(row: int) -> str:
        number = min(bisect(starts, max(row, 0)), len(parts)) - 1
        return f"{parts[number].path.relative_to(folder)}, {parts[number].where(row - starts[number])}"

    columns = {}
    for name in names:
        kind = _common_type([part.columns[name] for part in models if name in part.columns])
        columns[name] = pa.chunked_array([run for part in parts for run in _as_type(part, name, kind).chunks], kind)
    unnamed = frozenset(name for part in parts for name in part.unnamed if name in columns)
    notes = [note for part in parts for note in part.notes]
    lacking = {name: part.path for part in parts if len(part) for name in names if name not in part.columns}
    return Table(
        folder, columns, where, first.spill, first.has_header, first.delimiter, unnamed, notes, lacking=lacking
    )


def _top(part: Table) -> list[str]:
    return [part.cell(0, name) for name in part.columns]


def _add_keys(part: Table, folder: Path, first_rules: bool) -> None:
    """A part under city=Oslo has a column that says so."""
    for step in part.path.relative_to(folder).parent.parts:
        key, equals, text = map(unquote, step.partition("="))
        if equals and plain_name(key) not in part.columns:
            text = str(int(text)) if first_rules and text.isdecimal() else text
            part.columns[plain_name(key)] = _repeated(pa.scalar(None if text == _NO_KEY else text), len(part))


def _repeated(value: pa.Scalar, length: int) -> pa.ChunkedArray:
    """Its chunks share their memory."""
    run = pa.repeat(value, min(length, ROWS_AT_ONCE))
    return pa.chunked_array([run[: length - first] for first in range(0, length, ROWS_AT_ONCE)], value.type)


def _common_type(columns: list[pa.ChunkedArray]) -> pa.DataType:
    """A column of nothing but gaps has whatever type its writer chose. Types with nothing in common are text."""
    filled = [column for column in columns if column.null_count < len(column)] or columns[:1]
    try:
        schemas = [pa.schema({"column": column.type}) for column in filled]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.string()


def _as_type(part: Table, name: str, kind: pa.DataType) -> pa.ChunkedArray:
    column = part.columns.get(name)
    if column is None or column.null_count == len(column):
        return _repeated(pa.scalar(None, kind), len(part))

    def runs() -> Iterator[pa.Table]:
        for first in range(0, len(column), ROWS_AT_ONCE):
            yield pa.table({name: column[first : first + ROWS_AT_ONCE].cast(kind)})

    try:
        return column if column.type == kind else part.spill.joined(runs())[name]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        problem = f"the column {name!r} holds {column.type!s:.60} here, and not {kind!s:.60} as in other parts"
        raise part.error(-1, f"{problem}; write all parts with one type") from None
