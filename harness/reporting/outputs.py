"""Tables that hold a user's ids and labels: exact in Parquet, and in CSV such that a spreadsheet runs nothing."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from thanos_gnn.harness.reporting.files import replacing
from thanos_gnn.harness.reporting.results import as_text

_SUBJECT = b"thanos_gnn.subject"
_FORMATS = {"confidence": ".6f"}


def write_parquet(columns: Mapping[str, Any], path: Path, subject: str) -> None:
    """`subject` says what the table is about."""
    with replacing(path) as scratch:
        parquet.write_table(pa.table(dict(columns), metadata={_SUBJECT: subject}), scratch)


def subject_of(path: Path) -> str | None:
    try:
        return (parquet.read_schema(path).metadata or {}).get(_SUBJECT, b"").decode()
    except (OSError, pa.ArrowInvalid):
        return None


def write_for_spreadsheets(columns: Mapping[str, Any], path: Path) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(as_text, columns))
        for batch in pa.table(dict(columns)).to_batches(2**16):
            writer.writerows(zip(*map(_cells, columns, batch.columns), strict=True))


def _cells(name: str, values: pa.Array) -> Any:
    if pa.types.is_string(values.type):
        return map(as_text, values.to_pylist())
    return (format(value, _FORMATS.get(name, "")) for value in values.to_pylist())
