"""From a list of edges to a simple graph, by sorting packed 64-bit keys through a file."""

import math
import tempfile
from collections.abc import Iterator

import numpy as np
import torch

from thanos_gnn.harness.datasets.memory import IN_MEMORY, Workspace
from thanos_gnn.harness.reporting.console import progress
from thanos_gnn.sampler import Graph, memory

_EDGES_AT_ONCE = 2**19
_SAMPLES_A_RUN = 128


def pack(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Keys that sort by `high` and then by `low`. A cast to int32 gives `low` back."""
    keys = np.left_shift(high, 32, dtype=np.int64)
    keys |= low
    return keys


def first_of_each(keys: np.ndarray) -> np.ndarray:
    """Marks the first of each run in sorted `keys`."""
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return first


def simple_graph(edges: np.ndarray, num_nodes: int, mirror: bool, space: Workspace = IN_MEMORY) -> Graph:
    """The graph of [2, E] `edges` with repeats merged and self loops dropped. Every row is sorted."""
    indices, indptr = space.zeros(np.int32, (2 if mirror else 1) * edges.shape[1]), space.zeros(np.int64, num_nodes + 1)
    count = 0
    for keys in filter(len, _sorted_keys(edges, mirror, space)):
        indices[count : count + len(keys)] = keys
        count += len(keys)
        first, last = keys[[0, -1]] >> 32
        indptr[first + 1 : last + 2] += np.diff(keys.searchsorted(np.arange(first, last + 2) << 32))
    return Graph(torch.from_numpy(np.cumsum(indptr, out=indptr)), torch.from_numpy(indices[:count]))


def _sorted_keys(edges: np.ndarray, mirror: bool, space: Workspace) -> Iterator[np.ndarray]:
    """Each key once, a range at a time. Runs of edges are sorted into a file, and a range is a piece of every run.

    A sample sets the ranges, so that each is about as long as a run. Runs grow as the root of the edges, and so the
    pieces stay long enough to be read quickly.
    """
    count = edges.shape[1]
    step = max(_EDGES_AT_ONCE, _SAMPLES_A_RUN * math.isqrt(count))
    firsts = range(0, count, step)
    sample = _keys(edges[:, :: step // _SAMPLES_A_RUN], mirror)
    bounds = sample[:: len(sample) // max(len(firsts), 1) + 1][1:]
    offsets = np.zeros((len(firsts), len(bounds) + 2), np.int64)
    with (
        space.naming_full_disk(),
        tempfile.SpooledTemporaryFile(memory.SMALL, dir=space.folder) as file,  # type: ignore[arg-type]
        progress("sorting the edges", len(firsts) + len(bounds) + 1) as bar,
    ):
        for first, pieces in zip(firsts, offsets, strict=True):
            space.release()
            keys = _keys(edges[:, first : first + step], mirror)
            pieces[:] = file.tell() + keys.itemsize * np.r_[0, keys.searchsorted(bounds), len(keys)]
            file.write(keys.data)
            bar.update()
        for place in range(len(bounds) + 1):
            yield _distinct(_read(file, offsets[:, place], offsets[:, place + 1]))
            bar.update()


def _keys(edges: np.ndarray, mirror: bool) -> np.ndarray:
    """By target and then by source, sorted, and without repeats or loops."""
    sources, targets = edges
    directions = [pack(targets, sources), pack(sources, targets)] if mirror else [pack(targets, sources)]
    no_loop = sources != targets
    return _distinct(np.concatenate([keys[no_loop] for keys in directions]))


def _distinct(keys: np.ndarray) -> np.ndarray:
    """Sorted. `keys` is changed."""
    keys.sort()
    return keys[first_of_each(keys)]


def _read(file: tempfile.SpooledTemporaryFile[bytes], starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    ends = (stops - starts).cumsum()
    data = np.empty(ends[-1] if len(ends) else 0, np.uint8)
    for start, piece in zip(starts.tolist(), np.split(data, ends), strict=False):
        file.seek(start)
        file.readinto(piece.data)
    return data.view(np.int64)
