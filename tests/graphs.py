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


def planted_tables(folder, num_nodes=300, **columns):
    """Writes `planted` as nodes.csv and edges.csv, with these `columns` too, and returns the folder."""
    import pandas as pd

    graph = planted(num_nodes)
    folder.mkdir()
    nodes = pd.DataFrame(graph["x"]).add_prefix("x").assign(**{"label": graph["y"]} | columns)
    nodes.to_csv(folder / "nodes.csv", index_label="id")
    pd.DataFrame(graph["edge_index"].T, columns=["source", "target"]).to_csv(folder / "edges.csv", index=False)
    return folder


RATES, RATED_BY, FOLLOWS = ("user", "rates", "item"), ("item", "rev_rates", "user"), ("user", "follows", "user")
TAGS, BLOCKS = ("tag", "marks", "item"), ("user", "blocks", "user")
EPOCH = 1_700_000_000 * 10**9
"""Nanoseconds, so far from 0 that neither float32 nor float64 tells one from the next."""


def shop(seed=0):
    """A `HeteroData` with times on its ratings. Tags have no features, no edge reaches a store, and nobody blocks."""
    from torch_geometric.data import HeteroData

    generator, data = torch.Generator().manual_seed(seed), HeteroData()
    data["user"].x, data["item"].x = (1 + torch.randn(*shape, generator=generator) for shape in ((12, 4), (9, 6)))
    data["tag"].num_nodes, data["store"].x = 3, torch.zeros(2, 4)
    for edge_type, count in ((RATES, 90), (FOLLOWS, 60), (TAGS, 20), (BLOCKS, 0)):
        ends = [torch.randint(data[key].num_nodes, (count,), generator=generator) for key in edge_type[::2]]
        data[edge_type].edge_index = torch.stack(ends)
    data[RATED_BY].edge_index = data[RATES].edge_index.flip(0)
    data[RATES].time = data[RATED_BY].time = EPOCH + torch.randint(10, (90,), generator=generator)
    return data


def converted(folder, **arrays):
    """`planted`, with these `arrays` in place of its own, as a mapped folder in `folder`."""
    from thanos_gnn.harness.training.convert import convert

    np.savez(folder / "planted.npz", **planted() | arrays)
    convert({"dataset": str(folder / "planted.npz")}, folder / "mapped")
    return folder / "mapped"
