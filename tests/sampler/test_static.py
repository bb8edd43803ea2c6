"""Static batches: fixed shapes, and padding that changes nothing."""

import pytest
import torch

from tests.graphs import random_edges
from tests.sampler.kinds import build
from thanos_gnn.sampler import Graph

GRAPH = Graph.from_edge_index(random_edges(num_edges=200), 60)
SEEDS = [9, 0, 57, 9, 7]


@pytest.mark.parametrize("kind", ["uniform", "weighted", "thanos", "bandit"])
def test_a_static_batch_is_the_ordinary_one_with_padding(kind, backend, device):
    ordinary, static = (build(kind, GRAPH.to(device), backend=backend) for _ in range(2))
    expected, batch = ordinary.sample(SEEDS), static.sample([*SEEDS, -1, -1], static=True)
    assert (batch.num_sampled_nodes, batch.num_sampled_edges) == ([7, 21, 42], [21, 42])
    real, spare = batch.edge_ids >= 0, 70
    assert len(batch.nodes) == len(batch.degrees) == spare + 1
    assert torch.equal(batch.nodes[batch.nodes >= 0], expected.nodes)
    assert torch.equal(batch.nodes[batch.edge_index[:, real]], expected.nodes[expected.edge_index])
    for name in ("edge_ids", "probs", "scale"):
        assert torch.equal(getattr(batch, name)[real], getattr(expected, name))
    assert (batch.scale[~real] == 0).all() and (batch.probs[~real] == 1).all()
    assert (batch.edge_ids[~real] == -1).all() and (batch.edge_index[:, ~real] == spare).all()

    x = 1 + torch.randn(60, 4, generator=torch.Generator().manual_seed(0)).to(device)
    ordinary.update(expected, x[expected.nodes])
    static.update(batch, x[batch.nodes])
    torch.testing.assert_close(static.probabilities(), ordinary.probabilities())
    assert static.stats() == pytest.approx(ordinary.stats())
    static.check()


def test_bad_ids_become_padding_and_are_reported_later(backend, device):
    sampler = build("thanos", GRAPH.to(device), backend=backend)
    assert sampler.sample([3, 60, -5, -1], static=True).nodes[:4].tolist() == [3, -1, -1, -1]
    with pytest.raises(ValueError, match="2 seeds"):
        sampler.check()
    sampler.check()


@pytest.mark.parametrize(("edges", "fanouts"), [(0, [2, 2]), (200, [0, 2])])
def test_nothing_to_draw_is_all_padding(edges, fanouts, backend, device):
    graph = Graph.from_edge_index(random_edges()[:, :edges], 60).to(device)
    sampler = build("thanos", graph, fanouts, backend=backend)
    batch = sampler.sample([1, 2], static=True)
    sampler.update(batch, torch.ones(len(batch.nodes), 2))
    assert (batch.edge_ids == -1).all() and (batch.nodes[2:] == -1).all()


@pytest.mark.parametrize(("kind", "fanouts", "names"), [("thanos", [3, -1], "fan-out -1"), ("unfused", [3], "fused")])
def test_what_has_no_fixed_shape_is_refused(kind, fanouts, names):
    with pytest.raises(ValueError, match=names):
        build(kind, GRAPH, fanouts).sample([0], static=True)
