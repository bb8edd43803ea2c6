"""Columns in a file, for tables that may not fit in memory."""

import tempfile
from collections.abc import Iterable
from itertools import chain

import pyarrow as pa

from thanos_gnn.harness.datasets.memory import spill_folder


def joined(parts: Iterable[pa.Table]) -> pa.Table:
    """One or more tables end to end. While spilling, they are mapped from a file that has no name and is not open."""
    if spill_folder() is None:
        return pa.concat_tables(parts)
    parts = iter(parts)
    first = next(parts)
    with tempfile.NamedTemporaryFile(dir=spill_folder()) as file:
        with pa.ipc.new_stream(file.name, first.schema) as writer:
            for part in chain([first], parts):
                writer.write_table(part)
        with pa.memory_map(file.name) as mapped:
            return pa.ipc.open_stream(mapped).read_all()
