"""Holding links out for validation and testing. Both directions between two nodes always go together."""

import numpy as np

from thanos_gnn.harness.datasets.dataset import Split
from thanos_gnn.harness.datasets.edges import first_of_each, pack
from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.harness.errors import UserError

VAL_SHARE, TEST_SHARE = 0.05, 0.1
_BYTES_PER_EDGE = 100
"""Links are sorted and split in memory."""


def distinct_links(edges: np.ndarray, directed: bool) -> np.ndarray:
    """[2, L] sources and targets, sorted, without repeats or loops. An undirected link has the lower node first."""
    require_memory(_BYTES_PER_EDGE * edges.shape[1], f"a split of {edges.shape[1]:,} links")
    keys = np.sort((pack(*edges) if directed else _couples(edges))[edges[0] != edges[1]])
    keys = keys[first_of_each(keys)]
    return np.stack([keys >> 32, keys & 0xFFFFFFFF])


def split_links(links: np.ndarray, edges: np.ndarray, times: np.ndarray | None, rng: np.random.Generator) -> Split:
    """Places in `links`: at random or, with `times` for the `edges`, by when two nodes were first joined."""
    couples, couple_of = np.unique(_couples(links), return_inverse=True)
    if len(couples) < 3:
        raise UserError(f"the graph links {len(couples)} pairs of nodes; it needs 3, to train, validate and test")
    if times is None:
        when = rng.permutation(len(couples)).astype(np.float64)
    else:
        when, real = np.full(len(couples), np.inf), edges[0] != edges[1]
        np.minimum.at(when, np.unique(_couples(edges)[real], return_inverse=True)[1], times[real])
    parts = np.searchsorted(_cuts(when), when, "right")[couple_of]
    train, val, test = (np.flatnonzero(parts == part) for part in range(3))
    return train, val, test


def _couples(edges: np.ndarray) -> np.ndarray:
    return pack(np.minimum(*edges), np.maximum(*edges))


def _cuts(when: np.ndarray) -> np.ndarray:
    """The first times of validation and of testing. Links with equal times stay together."""
    times, counts = np.unique(when, return_counts=True)
    if len(times) < 3:
        raise UserError(f"the links begin at {len(times)} different times; --time-column needs 3 or more")
    later = counts[::-1].cumsum()[::-1] / len(when)
    test = 2 + np.abs(later[2:] - TEST_SHARE).argmin()
    val = 1 + np.abs(later[1:test] - later[test] - VAL_SHARE).argmin()
    return times[[val, test]]
