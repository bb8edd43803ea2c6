"""Columns in a file, for tables that may not fit in memory."""

import tempfile
from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow as pa

from thanos_gnn.harness.datasets.memory import spill_folder


def spilled(parts: Iterable[pa.Table]) -> pa.Table:
    """One or more tables end to end, mapped from a nameless file."""
    parts = iter(parts)
    first = next(parts)
    with tempfile.TemporaryFile(dir=spill_folder()) as file:
        with pa.ipc.new_stream(file, first.schema) as writer:
            for part in chain([first], parts):
                writer.write_table(part)
        file.flush()
        return pa.ipc.open_stream(pa.py_buffer(np.memmap(file, mode="r"))).read_all()
