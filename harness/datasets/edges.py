"""From a list of edges to a simple graph, through one sort of packed 64-bit keys."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from thanos_gnn.harness.datasets.memory import require_memory, spill_folder, zeros
from thanos_gnn.harness.reporting.console import progress
from thanos_gnn.sampler import Graph

BYTES_PER_EDGE = 36
"""The peak of `simple_graph` for each listed edge that it mirrors, with an int32 list included."""

_EDGES_AT_ONCE = 2**20
_LEAST_SORT_BYTES, _SORT_BYTES_PER_ROOT = 400e6, 25_000
"""A merge holds a block of every run, so its memory grows as the root of the keys. It fails below a third of this."""


def pack(high: np.ndarray, low: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Keys that sort by `high` and then by `low`. A cast to int32 gives `low` back."""
    keys = np.left_shift(high, 32, out=out, dtype=np.int64)
    keys |= low
    return keys


def first_of_each(keys: np.ndarray) -> np.ndarray:
    """Marks the first of each run in sorted `keys`."""
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return first


def simple_graph(edges: np.ndarray, num_nodes: int, mirror: bool) -> Graph:
    """The graph of [2, E] `edges` with repeats merged and self loops dropped. Every row is sorted."""
    if (folder := spill_folder()) is not None:
        return _sorted_on_disk(edges, num_nodes, mirror, folder)
    sources, targets = edges
    keys = np.empty((1 + mirror) * len(sources), np.int64)
    pack(targets, sources, keys[: len(sources)])
    if mirror:
        pack(sources, targets, keys[len(sources) :])
    keys[np.tile(sources == targets, 1 + mirror)] = -1  # sorts ahead of the first row
    keys.sort()
    starts = keys.searchsorted(np.arange(num_nodes + 1, dtype=np.int64) << 32)
    keep = first_of_each(keys)
    keep[: starts[0]] = False
    indices = keys.astype(np.int32)
    del keys
    indptr = starts - np.flatnonzero(~keep).searchsorted(starts)
    return Graph(torch.from_numpy(indptr), torch.from_numpy(indices[keep]))


def _sorted_on_disk(edges: np.ndarray, num_nodes: int, mirror: bool, folder: Path) -> Graph:
    """DuckDB sorts the same keys, within a limit on its memory. The bar counts each on its way in and out."""
    import duckdb
    import pyarrow as pa

    def batches() -> Iterator[pa.RecordBatch]:
        for first in range(0, edges.shape[1], _EDGES_AT_ONCE):
            run = edges[:, first : first + _EDGES_AT_ONCE]
            run = run[:, run[0] != run[1]].astype(np.int64)
            for sources, targets in (run, run[::-1])[: 1 + mirror]:
                bar.update(len(sources))
                yield pa.record_batch([pack(targets, sources)], ["key"])

    num_keys = (1 + mirror) * edges.shape[1]
    memory = max(_LEAST_SORT_BYTES, _SORT_BYTES_PER_ROOT * math.sqrt(num_keys))
    require_memory(memory - _LEAST_SORT_BYTES, f"a graph of {num_keys:,} edges", spills=12 * num_keys)
    indices, indptr = zeros(np.int32, num_keys), zeros(np.int64, num_nodes + 1)
    count, last = 0, -1
    options = {"memory_limit": f"{memory:.0f}B", "temp_directory": str(folder / "sort"), "threads": 2}
    try:
        with (
            progress("sorting the edges", 2 * num_keys) as bar,
            duckdb.connect(config=options | {"autoinstall_known_extensions": False}) as database,  # type: ignore[arg-type]
        ):
            database.execute("SET enable_progress_bar = false")
            listed = pa.RecordBatchReader.from_batches(pa.schema({"key": pa.int64()}), batches())
            for batch in pa.RecordBatchReader.from_stream(database.from_arrow(listed).order("key")):
                keys = batch["key"].to_numpy()
                bar.update(len(keys))
                if len(keys := keys[first_of_each(keys) & (keys != last)]):
                    indices[count : count + len(keys)] = keys.astype(np.int32)
                    rows, counts = np.unique(keys >> 32, return_counts=True)
                    indptr[rows + 1] += counts
                    count, last = count + len(keys), keys[-1]
    except (duckdb.Error, pa.ArrowException) as error:
        raise OSError(f"cannot sort the edges in {folder.parent}: {error!s:.200}") from None
    return Graph(torch.from_numpy(np.cumsum(indptr, out=indptr)), torch.from_numpy(indices[:count]))
