"""Inputs whose memory could grow as the product of two of their sizes."""

import pytest
import torch
from torch_geometric.data import HeteroData

from thanos_gnn.sampler import Graph, edges
from thanos_gnn.sampler.loader import ThanosLoader


def relations(count, num_nodes, edges_each):
    generator = torch.Generator().manual_seed(0)
    return {("n", f"r{i}", "n"): torch.randint(num_nodes, (2, edges_each), generator=generator) for i in range(count)}


def test_hundreds_of_sparse_edge_types_are_refused_and_the_cure_works():
    data = HeteroData({key: {"edge_index": index} for key, index in relations(500, 100_000, 100).items()})
    data["n"].num_nodes = 100_000
    with pytest.raises(ValueError, match=r"500 edge types need 50,000,000 rows.*to_homogeneous"):
        ThanosLoader(data, [3, 3], "n")
    merged = data.to_homogeneous()
    batch = next(iter(ThanosLoader(merged, [3, 3], batch_size=256)))
    assert batch.num_edges and torch.equal(batch.edge_type, merged.edge_type[batch.e_id])


def test_the_limit_on_rows_follows_the_edges(monkeypatch):
    assert Graph.from_typed_edges(relations(20, 100, 1), {"n": 100}).num_rows == 2000
    monkeypatch.setattr(edges, "FREE_ROWS", 1000)
    assert Graph.from_typed_edges(relations(20, 100, 8), {"n": 100}).num_rows == 2000
    with pytest.raises(ValueError, match="may have 1,920"):
        Graph.from_typed_edges(relations(20, 100, 7), {"n": 100})
