"""From a list of edges to a simple graph, through one sort of packed 64-bit keys."""

import numpy as np

from thanos_gnn.sampler import Graph

BYTES_PER_EDGE = 36
"""The peak of `simple_graph` for each listed edge that it mirrors, with an int32 list included."""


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
    return Graph.from_csc(starts - np.flatnonzero(~keep).searchsorted(starts), indices[keep])
