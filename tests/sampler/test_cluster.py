import pytest
import torch

from tests.graphs import random_edges
from thanos_gnn.models import GAT, GCN
from thanos_gnn.sampler import ClusterSampler, Graph

pytest.importorskip("pymetis")  # `make gpu` installs nothing


def ring_of_cliques(cliques=4, size=10):
    """Node v is in clique v % cliques. One directed edge leads from each clique to the next."""
    nodes = torch.arange(cliques * size)
    inside = ((nodes[:, None] - nodes) % cliques == 0).fill_diagonal_(False).nonzero().T
    bridges = torch.stack([nodes[:cliques], nodes[:cliques].roll(-1)])
    return Graph.from_edge_index(torch.cat([bridges, inside], dim=1))


def test_parts_are_the_cliques_and_only_bridges_are_cut():
    sampler = ClusterSampler(ring_of_cliques(), 4)
    assert sorted(sampler.parts[:4].tolist()) == [0, 1, 2, 3]
    assert torch.equal(sampler.parts, sampler.parts[:4].repeat(10))
    assert sampler.probabilities().tolist() == [0] * 4 + [1] * 360
    assert torch.allclose(sampler.probabilities(3)[4:], torch.tensor(1 / 3))


def test_a_batch_holds_every_edge_inside_the_part_and_no_other(backend, device):
    edges = random_edges().to(device)
    sampler = ClusterSampler(Graph.from_edge_index(edges, 60), 3, backend=backend)
    seeds = torch.tensor([0, 7, 59], device=device)
    batch = sampler.sample(seeds)
    inside = sampler.parts[edges[0]] == sampler.parts[edges[1]]
    expanded = batch.nodes[: sum(batch.num_sampled_nodes[:2])]
    assert batch.edge_ids.sort().values.tolist() == (inside & torch.isin(edges[1], expanded)).nonzero()[:, 0].tolist()
    assert torch.equal(batch.nodes[batch.edge_index], edges[:, batch.edge_ids])
    assert (batch.probs == 1).all()
    stood_for = torch.zeros(len(batch.nodes), device=device).index_add_(0, batch.edge_index[1], batch.scale)
    targets = batch.edge_index[1].unique()
    assert torch.allclose(stood_for[targets], batch.degrees[targets].float())


@pytest.mark.parametrize("network", [GCN, GAT])
def test_one_part_gives_exact_inference(network):
    torch.manual_seed(0)
    graph, x, model = Graph.from_edge_index(random_edges(), 60), torch.randn(60, 5), network(5, 8, 3, 2).eval()
    batch = ClusterSampler(graph, 1, num_hops=3).sample(torch.arange(9))
    assert torch.allclose(model(x[batch.nodes], batch), model.inference(x, graph)[:9], atol=1e-5)


@pytest.mark.parametrize(("batch_size", "sizes"), [(100, [9] * 4), (4, [3] * 12)])
def test_an_epoch_takes_each_seed_once_and_one_part_at_a_time(batch_size, sizes):
    sampler, seeds = ClusterSampler(ring_of_cliques(), 4), torch.arange(36)
    epochs = [sampler.split(seeds, batch_size, torch.Generator().manual_seed(seed)) for seed in (0, 0, 1)]
    assert [len(batch) for batch in epochs[0]] == sizes
    assert all(len(sampler.parts[batch].unique()) == 1 for batch in epochs[0])
    first, again, other = map(torch.cat, epochs)
    assert torch.equal(first.sort().values, seeds) and torch.equal(first, again)
    assert not torch.equal(sampler.parts[first], sampler.parts[other])
    assert sampler.split(seeds[:0], batch_size) == []


def test_views_and_other_seeds_share_the_parts():
    graph = ring_of_cliques()
    sampler, other = ClusterSampler(graph, 4, seed=0), ClusterSampler(graph, 4, seed=1)
    other.load_state_dict(sampler.state_dict())
    expected = sampler.sample([1, 2]).edge_ids
    assert torch.equal(other.sample([1, 2]).edge_ids, expected)
    assert torch.equal(sampler.frozen().sample([1, 2]).edge_ids, expected)
    padded = sampler.frozen([3]).sample([1, -1], static=True)
    assert padded.scale.tolist() == pytest.approx([10 / 3] * 3 + [0] * 3)


def test_a_graph_without_edges_can_be_cut():
    sampler = ClusterSampler(Graph.from_edge_index(torch.empty(2, 0, dtype=torch.int64), 6), 2)
    assert sampler.sample([4]).nodes.tolist() == [4]


@pytest.mark.parametrize("parts", [0, 41])
def test_an_impossible_number_of_parts_is_refused(parts):
    with pytest.raises(ValueError, match="num_parts"):
        ClusterSampler(ring_of_cliques(), parts)


def test_a_batch_mixes_the_seeds_of_several_parts():
    ring = torch.arange(240)
    sampler = ClusterSampler(Graph.from_edge_index(torch.stack([ring, ring.roll(1)])), 12, parts_per_batch=3)
    batches = sampler.split(ring, 32, torch.Generator().manual_seed(0))
    assert torch.equal(torch.cat(batches).sort().values, ring) and max(map(len, batches)) <= 32
    assert {len(sampler.parts[batch].unique()) for batch in batches} == {3}
