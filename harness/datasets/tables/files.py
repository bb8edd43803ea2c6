"""Finding a graph's tables, and opening one: text or Parquet, in a file or in a folder of parts."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from thanos_gnn.harness.datasets.tables.frames import Frame
from thanos_gnn.harness.datasets.tables.lines import first_bytes
from thanos_gnn.harness.datasets.tables.parts import parts_of, united
from thanos_gnn.harness.datasets.tables.spill import Spill
from thanos_gnn.harness.datasets.tables.table import Headers, Table, check_header, listing, numbered, plain_name
from thanos_gnn.harness.datasets.tables.text import NoRows, read_text
from thanos_gnn.harness.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet")
_OTHERWISE = (".mtx", ".mtx.gz", "")


def find_table(folder: Path, stem: str) -> Path | None:
    """The folder's "nodes" or "edges". A .csv wins, and a matrix or a name with no suffix comes last."""
    if (plain := folder / f"{stem}.csv").is_file():
        return plain
    for suffixes in (SUFFIXES, _OTHERWISE):
        found = sorted(path for path in folder.glob("*") if path.name.lower() in [stem + end for end in suffixes])
        if len(found) > 1:
            raise UserError(f"{folder} has {listing(path.name for path in found)}; name the right one with --{stem}")
        if found:
            return found[0]
    return None


def read_table(path: Path | Frame, headers: Headers, spill: Spill, first_rules: bool) -> Table:
    if isinstance(path, Frame):
        table = _read_frame(path, spill)
    elif not path.exists():
        raise UserError(f"{path} does not exist")
    elif path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".zip"):
        raise UserError(f"{path} is no table that can be read here; save it as CSV in UTF-8, or as Parquet")
    elif path.is_dir():
        table = united(path, _read_parts(path, headers, spill, first_rules), first_rules)
    else:
        table = _read_parquet(path, spill) if _is_parquet(path) else read_text(path, headers, spill, first_rules)
    table.first_rules = first_rules
    return table


def _read_parts(folder: Path, headers: Headers, spill: Spill, first_rules: bool) -> list[Table]:
    files, parts = parts_of(folder), []
    if any(map(_is_parquet, files)):
        return [_read_parquet(file, spill) for file in files]
    for file in files:
        if len({re.sub(r"\d", "", named.suffix.lower()) for named in (file, files[0])}) > 1:
            raise UserError(f"{folder} has {files[0].name} and {file.name}; keep only the parts of one table there")
        with suppress(NoRows):
            parts.append(read_text(file, headers, spill, first_rules))
    if not parts:
        raise UserError(f"{folder} has no file with rows; name a table, or the folder of its parts")
    return parts


def _is_parquet(path: Path) -> bool:
    """A table of text may begin with the same four letters, but no control code follows them."""
    return path.suffix.lower() in (".parquet", ".pq") or first_bytes(path).startswith(b"PAR1\x15")


def _read_parquet(path: Path, spill: Spill) -> Table:
    try:
        with parquet.ParquetFile(path, buffer_size=2**18, pre_buffer=False) as file:
            header = list(map(plain_name, file.schema_arrow.names))
            check_header(header, str(path))
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            values = sum(group.column(place).num_values for group in groups for place in range(group.num_columns))
            spill.space.require(8 * values, path)
            columns = spill.joined(map(_decoded, _in_runs(file))).columns
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"cannot read {path} ({str(error).splitlines()[0]:.150}); write it again as Parquet") from None
    return _of_columns(path, header, columns, spill)


def _read_frame(frame: Frame, spill: Spill) -> Table:
    names, arrays = zip(*found, strict=True) if (found := frame.columns()) else ((), ())
    check_header(header := list(map(plain_name, names)), frame.name)
    return _of_columns(Path(frame.name), header, _decoded(pa.table(list(arrays), list(names))).columns, spill)


def _of_columns(path: Path, header: list[str], columns: list[pa.ChunkedArray], spill: Spill) -> Table:
    if not columns:
        raise UserError(f"{path} has no columns")
    named = dict(zip(numbered(header), columns, strict=True))
    unnamed = frozenset(named.keys() - header)
    return Table(path, named, lambda row: "header" if row < 0 else f"row {row + 1}", spill, unnamed=unnamed)


def _decoded(table: pa.Table) -> pa.Table:
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in table.schema.types]
    return pa.table([column.cast(kind) for column, kind in zip(table.columns, kinds, strict=True)], table.column_names)


def _in_runs(file: parquet.ParquetFile) -> Iterator[pa.Table]:
    yield file.schema_arrow.empty_table()
    for run in file.iter_batches(2**16, use_threads=False):
        yield pa.Table.from_batches([run])
