"""Finding a graph's tables, and opening one by its suffix."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow import dataset, parquet

from thanos_gnn.harness.datasets.memory import require_memory, spill_folder
from thanos_gnn.harness.datasets.tables.spill import spilled
from thanos_gnn.harness.datasets.tables.table import Headers, Table, check_header, listing, numbered, plain_name
from thanos_gnn.harness.datasets.tables.text import read_text
from thanos_gnn.harness.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet")


def find_table(folder: Path, stem: str) -> Path | None:
    """The folder's "nodes" or "edges". A .csv wins, as it did before there were other kinds."""
    if (plain := folder / f"{stem}.csv").is_file():
        return plain
    found = sorted(path for path in folder.glob("*") if path.name.lower() in [stem + own for own in SUFFIXES])
    if len(found) > 1:
        raise UserError(f"{folder} has {listing(path.name for path in found)}; name the right one with --{stem}")
    return found[0] if found else None


def read_table(path: Path, headers: Headers) -> Table:
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".json", ".zip"):
        raise UserError(f"{path} is no table that can be read here; save it as CSV in UTF-8, or as Parquet")
    return _read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else read_text(path, headers)


def _read_parquet(path: Path) -> Table:
    """A file, or a folder of parts as Spark writes them."""
    try:
        parts = parquet.ParquetDataset(path)
        header = list(map(plain_name, parts.schema.names))
        check_header(header, str(path))
        values = sum(
            group.metadata.column(column).num_values
            for part in parts.fragments
            for group in part.row_groups
            for column in range(group.metadata.num_columns)
        )
        require_memory(0, path, spills=24 * values)
        columns = (_decoded(parts.read()) if spill_folder() is None else spilled(_in_runs(parts))).columns
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"cannot read {path} ({str(error).splitlines()[0]:.150}); write it again as Parquet") from None
    if not columns:
        raise UserError(f"{path} has no columns")
    named = dict(zip(numbered(header), columns, strict=True))
    return Table(
        path, named, lambda row: "header" if row < 0 else f"row {row + 1}", unnamed=frozenset(named.keys() - header)
    )


def _decoded(table: pa.Table) -> pa.Table:
    columns = [own.cast(own.type.value_type) if pa.types.is_dictionary(own.type) else own for own in table.columns]
    return pa.table(columns, table.column_names)


def _in_runs(parts: parquet.ParquetDataset) -> Iterator[pa.Table]:
    """The data set's own scanner would hold a whole row group. A part's folder may name a column that it lacks."""
    yield (empty := _decoded(parts.schema.empty_table()))
    for part in parts.fragments:
        keys, names = dataset.get_partition_keys(part.partition_expression), empty.column_names
        with parquet.ParquetFile(part.path, buffer_size=2**18, pre_buffer=False) as file:
            for run in file.iter_batches(2**16, use_threads=False):
                own = dict(zip(run.column_names, run.columns, strict=True))
                columns = [own[name] if name in own else pa.repeat(keys.get(name), len(run)) for name in names]
                yield pa.table(columns, names).cast(empty.schema)
