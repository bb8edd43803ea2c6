"""The link loader is timed on the batches that PyG's gives, unless its row says that it excludes."""

import pytest
import torch
from torch_geometric.data import Data

from thanos_gnn.harness.benchmarks import contenders
from thanos_gnn.sampler import Graph, UniformSampler


@pytest.mark.parametrize(("options", "edges"), [({}, 1), ({"exclude": "both"}, 0)])
def test_a_timed_batch_holds_its_link_as_pygs_does(options, edges):
    data = Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [1]]))
    sampler = UniformSampler(Graph.from_edge_index(data.edge_index), [-1])
    assert next(contenders._loop(data, sampler, "links", torch.tensor([1]), 1, **options))[1] == edges
