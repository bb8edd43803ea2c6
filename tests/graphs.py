"""Small synthetic graphs for tests."""

import numpy as np
import torch

from thanos_gnn.sampler import Graph


def random_edges(num_nodes=60, num_edges=500, seed=0):
    """Unsorted, with repeats, self loops, a hub (node 0) and five nodes that have no edge."""
    generator = torch.Generator().manual_seed(seed)
    edges = torch.randint(num_nodes - 5, (2, num_edges), generator=generator)
    edges[1, ::6] = 0
    edges[:, 1], edges[:, 2] = edges[:, 3], 7
    return edges


def star(degree, device="cpu"):
    """Node 0 has the neighbours 1 to `degree`, and edge i comes from node i + 1."""
    indptr = torch.full((degree + 2,), degree)
    indptr[0] = 0
    return Graph.from_csc(indptr, torch.arange(1, degree + 1, dtype=torch.int32)).to(device)


def planted(num_nodes=300, seed=0):
    """`x`, `edge_index` and `y` of three classes, which neighbours tell apart better than a node's own features."""
    random = np.random.default_rng(seed)
    y = np.arange(num_nodes) % 3
    targets = np.repeat(np.arange(num_nodes), 5)
    sources = (targets + 3 * random.integers(1, num_nodes // 3, len(targets))) % num_nodes
    x = (np.eye(8)[y] + random.normal(0, 0.8, (num_nodes, 8))).astype(np.float32)
    return {"x": x, "edge_index": np.stack([sources, targets]), "y": y}
