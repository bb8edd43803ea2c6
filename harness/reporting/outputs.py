"""Tables that hold a user's ids and labels: exact in Parquet, and in CSV such that a spreadsheet runs nothing."""

import csv
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from thanos_gnn.harness.reporting.files import replacing, taking_turns
from thanos_gnn.harness.reporting.results import as_text

_SUBJECT = b"thanos_gnn.subject"
_FORMATS = {"confidence": ".6f"}


def write_answer(columns: Mapping[str, Any], subject: str, exact: Path, shown: Iterable[Path] = ()) -> None:
    """As Parquet in `exact`, and as CSV in any `shown`. None takes its place until all are written.

    `subject` says what the table is about.
    """
    table = pa.table(dict(columns), metadata={_SUBJECT: subject})
    with taking_turns(exact), ExitStack() as stack:
        parquet.write_table(table, stack.enter_context(replacing(exact)))
        for path in shown:
            _write_for_spreadsheets(table, stack.enter_context(replacing(path)))


def subject_of(path: Path) -> str | None:
    try:
        return (parquet.read_schema(path).metadata or {}).get(_SUBJECT, b"").decode()
    except (OSError, pa.ArrowInvalid):
        return None


def _write_for_spreadsheets(table: pa.Table, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, table.column_names))
        for batch in table.to_batches(2**16):
            writer.writerows(zip(*map(_cells, table.column_names, batch.columns), strict=True))


def _cells(name: str, values: pa.Array) -> Any:
    if pa.types.is_string(values.type):
        return map(as_text, values.to_pylist())
    return (format(value, _FORMATS.get(name, "")) for value in values.to_pylist())
