"""A synthetic graph with the size and degree spread of ogbn-products. Its seed is fixed.

1. Nodes are dealt at random into classes of equal size.
2. Degrees are log-normal. The largest is raised to `MAX_DEGREE` times the scale, and none exceeds `MAX_DEGREE`.
3. `WITHIN_CLASS` of the edge ends are paired at random within their class. The others, and those lost to repeats and
   loops, are paired across the graph in three more rounds. A very small graph has too few nodes for its hubs.
4. A node's features are its class's centre plus standard normal noise.
5. The split is random, with the proportions of ogbn-products.
"""

import sys

import numpy as np

from thanos_gnn.harness.datasets.dataset import Nodes, Source
from thanos_gnn.harness.datasets.edges import first_of_each, pack
from thanos_gnn.harness.datasets.memory import Workspace, require_memory
from thanos_gnn.harness.errors import UserError

NODES, TRAIN_NODES, VAL_NODES = 2_449_029, 196_615, 39_323
FEATURES, CLASSES = 100, 47
MEAN_DEGREE, MAX_DEGREE, SIGMA = 50.517, 17_481, 1.235
WITHIN_CLASS = 0.8
SIGNAL = 0.25  # the spread of the class centres, against noise of 1: features alone leave many errors
MIN_SCALE = 1e-4
_WIRING_BYTES_PER_NODE = 650


def products_shaped(scale: float, space: Workspace) -> Source:
    if scale < MIN_SCALE:
        raise UserError(f"--scale {scale:g} leaves too few nodes; use {MIN_SCALE:g} or more")
    what, cure = f"products-shaped at --scale {scale:g}", "use a smaller --scale"
    require_memory(NODES * scale * _WIRING_BYTES_PER_NODE, what, cure)
    space.require(NODES * scale * 4 * (FEATURES + MEAN_DEGREE), what, cure)
    num_nodes, num_train, num_val = (round(count * scale) for count in (NODES, TRAIN_NODES, VAL_NODES))
    print(f"Generating products-shaped (synthetic) with {num_nodes:,} nodes", file=sys.stderr)

    rng = np.random.default_rng(0)
    y = rng.permutation(num_nodes) % CLASSES
    edges = _wire(_degrees(num_nodes, rng), y, rng)
    x = rng.standard_normal(dtype=np.float32, out=space.zeros(np.float32, num_nodes, FEATURES))
    for label, centre in enumerate(SIGNAL * rng.standard_normal((CLASSES, FEATURES), np.float32)):
        x[y == label] += centre
    train, val, test = np.split(rng.permutation(num_nodes), [num_train, num_train + num_val])
    return Source(edges, Nodes(x, y, (train, val, test)), undirected=True)


def _degrees(num_nodes: int, rng: np.random.Generator) -> np.ndarray:
    degrees = rng.lognormal(0, SIGMA, num_nodes)
    degrees *= MEAN_DEGREE / degrees.mean()
    degrees[degrees.argmax()] = max(degrees.max(), MAX_DEGREE * num_nodes / NODES)  # the real tail is heavier
    return degrees.round().clip(1, min(MAX_DEGREE, num_nodes - 1)).astype(np.int64)


def _wire(degrees: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pair edge ends at random, first within classes. Ends lost to repeats and loops get further rounds."""
    missing = degrees.copy()
    rounds: list[np.ndarray] = []
    within = [np.flatnonzero(y == label) for label in range(CLASSES)]
    everyone = [np.arange(len(y))]
    for groups, share in [(within, WITHIN_CLASS), (everyone, 1), (everyone, 1), (everyone, 1)]:
        keys = np.concatenate([_pair(ids, rng.binomial(missing[ids], share), rng) for ids in groups])
        keys.sort()
        new = first_of_each(keys)
        for earlier in filter(len, rounds):
            new &= earlier.take(earlier.searchsorted(keys), mode="clip") != keys
        keys = keys[new]
        rounds.append(keys)
        missing -= np.bincount(keys >> 32, minlength=len(y))
        missing -= np.bincount(keys & 0xFFFFFFFF, minlength=len(y))
    return np.concatenate([keys.view(np.int32) for keys in rounds]).reshape(-1, 2).T


def _pair(ids: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The keys of a random matching of `counts` ends at each of `ids`, without its loops."""
    ends = ids.astype(np.int32).repeat(counts)
    rng.shuffle(ends)
    one, other = ends[: len(ends) // 2 * 2].reshape(2, -1)
    return pack(np.minimum(one, other), np.maximum(one, other))[one != other]
