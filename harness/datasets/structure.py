"""Features for nodes that have none, made from the graph."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.sampler import Graph

WIDTH, STEPS = 128, 4


def structural_features(graph: Graph, ids: Sequence[str] | None) -> np.ndarray:
    """[N, WIDTH + 1]: random signs that have spread along the edges, so that near nodes are alike, and log degree.

    A node's signs follow from its id, so a later state of the graph gives similar features.
    """
    from scipy import sparse

    count, degrees = graph.num_nodes, graph.degrees.numpy()
    require_memory(20 * WIDTH * count + 12 * graph.num_edges, "making features from the graph")
    hashes = b"".join(blake2b(str(node).encode(), digest_size=WIDTH // 8).digest() for node in ids or range(count))
    x = np.unpackbits(np.frombuffer(hashes, np.uint8)).reshape(count, WIDTH) * np.float32(2) - 1
    x /= np.sqrt(degrees + 1, dtype=np.float32)[:, None]  # or every node would be like the nearest hub
    ones = np.ones(graph.num_edges, np.float32)
    adjacency = sparse.csr_array((ones, graph.indices.numpy(), graph.indptr.numpy()), (count, count))
    total = np.zeros_like(x)
    for _ in range(STEPS):
        x = _unit(adjacency @ x + x)
        total += x
    return np.column_stack([_unit(total) * np.float32(WIDTH**0.5), np.log1p(degrees, dtype=np.float32)])


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)
