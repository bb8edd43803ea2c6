"""Features of nodes that are made from the graph."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
import torch

from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.sampler import Graph
from thanos_gnn.sampler.memory import runs_of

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


def edge_means(edges: np.ndarray, x: np.ndarray, count: int, directed: bool) -> np.ndarray:
    """For each node, the mean of `x` over its edges: if `directed`, over those that leave and over those that enter."""
    sums, sizes = torch.zeros(2, count, x.shape[1], dtype=torch.float64), torch.zeros(2, count, 1, dtype=torch.float64)
    for rows in runs_of(x):
        values = torch.tensor(x[rows], dtype=torch.float64)
        for end, nodes in enumerate(torch.tensor(edges[:, rows])):
            sums[end * directed].index_add_(0, nodes, values)
            sizes[end * directed].index_add_(0, nodes, torch.ones_like(values[:, :1]))
    return torch.cat([*(sums / sizes.clamp(min=1))[: 1 + directed]], 1).float().numpy()


def _unit(x: np.ndarray) -> np.ndarray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)
