"""Holding links out for validation and testing. Both directions between two nodes always go together."""

from typing import Any

import numpy as np

from thanos_gnn.harness.datasets.dataset import Split
from thanos_gnn.harness.datasets.edges import first_of_each, pack
from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.harness.datasets.splits import cuts_in, split_by_cuts
from thanos_gnn.harness.errors import UserError

VAL_SHARE, TEST_SHARE = 0.05, 0.1
_BYTES_PER_EDGE = 100
"""Links are sorted and split in memory."""


def distinct_links(edges: np.ndarray, directed: bool) -> np.ndarray:
    """[2, L] sources and targets, sorted, without repeats or loops. An undirected link has the lower node first."""
    require_memory(_BYTES_PER_EDGE * edges.shape[1], f"a split of {edges.shape[1]:,} links")
    keys = np.sort((pack(*edges) if directed else _couples(edges))[edges[0] != edges[1]])
    return _unpacked(keys[first_of_each(keys)])


def first_links(edges: np.ndarray, directed: bool) -> tuple[np.ndarray, np.ndarray]:
    """`distinct_links` of edges with no loop, and the place of each one's first edge."""
    keys, firsts = np.unique(pack(*edges) if directed else _couples(edges), return_index=True)
    return _unpacked(keys), firsts


def random_times(edges: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All edges between two nodes get the same, so that none is earlier than another that it would give away."""
    couples, couple_of = np.unique(_couples(edges), return_inverse=True)
    return rng.permutation(len(couples)).astype(np.float64)[couple_of]


def split_at(times: np.ndarray, of_links: Any = slice(None)) -> Split:
    """Of links that were first made at `times[of_links]`."""
    if (count := len(np.unique(times))) < 3:
        raise UserError(
            f"the links begin at {count} different times, and need 3 to train, validate and test; "
            "give more links, or --time-column none"
        )
    return split_by_cuts(times[of_links], cuts_in(times, VAL_SHARE, TEST_SHARE))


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
    return split_at(when, couple_of)


def _couples(edges: np.ndarray) -> np.ndarray:
    return pack(np.minimum(*edges), np.maximum(*edges))


def _unpacked(keys: np.ndarray) -> np.ndarray:
    return np.stack([keys >> 32, keys & 0xFFFFFFFF])
