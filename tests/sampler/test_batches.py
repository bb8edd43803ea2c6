"""The shape of what samplers return, for ordinary and awkward seeds."""

import numpy as np
import pytest
import torch

from tests.graphs import random_edges, star
from tests.sampler.kinds import KINDS, build, hop_by_hop, same
from thanos_gnn.sampler import BanditSampler, FullSampler, Graph, ThanosSampler, UniformSampler, WeightedSampler

EDGES = random_edges()
GRAPH = Graph.from_edge_index(EDGES, 60)


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_is_a_subgraph_laid_out_hop_by_hop(kind, backend, device):
    sampler = build(kind, GRAPH.to(device), backend=backend)
    seeds = torch.tensor([9, 0, 57, 7])
    batch = sampler.sample(seeds).to("cpu")
    assert sampler.backend == backend
    assert torch.equal(batch.nodes[:4], seeds)
    assert len(batch.nodes.unique()) == len(batch.nodes) == sum(batch.num_sampled_nodes)
    assert len(batch.edge_ids.unique()) == len(batch.edge_ids) == sum(batch.num_sampled_edges)
    assert torch.equal(EDGES[:, batch.edge_ids], batch.nodes[batch.edge_index])
    assert torch.equal(batch.degrees, EDGES[1].bincount(minlength=60)[batch.nodes])

    targets = batch.edge_index[1]
    k = torch.tensor([3, 2, 0]).repeat_interleave(torch.tensor(batch.num_sampled_nodes)).minimum(batch.degrees)
    assert torch.equal(targets, torch.repeat_interleave(k))
    first_hop = torch.arange(len(targets)) < batch.num_sampled_edges[0]
    probs = torch.where(first_hop, *(sampler.probabilities(fanout).cpu()[batch.edge_ids] for fanout in (3, 2)))
    torch.testing.assert_close(batch.probs, probs, rtol=1e-4, atol=0)
    scale = 1 / probs if kind in ("bandit", "weighted") else (batch.degrees / k)[targets]
    torch.testing.assert_close(batch.scale, scale, rtol=1e-4, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_one_seed_gives_the_same_picks_on_every_back_end(kind, backend, device):
    ours, other = build(kind, GRAPH.to(device), backend=backend), build(kind, GRAPH, backend="numba")
    for _ in range(2):
        assert torch.equal(ours.sample(range(20)).edge_ids.cpu(), other.sample(range(20)).edge_ids)


@pytest.mark.parametrize("kind", ["uniform", "weighted", "thanos"])
@pytest.mark.parametrize("fanouts", [[3], [2, 0, 2], [10**12, 4, 1]])
def test_all_hops_in_one_call_equal_one_hop_at_a_time(kind, fanouts, backend, device):
    at_once, by_hop = (build(kind, GRAPH.to(device), fanouts, backend=backend) for _ in range(2))
    hops = []
    hop_by_hop(by_hop, lambda hop: hops.append(hop.depth) or hop)
    for seeds in ([], [57], [0, 9, 0], torch.arange(3000) % 60):
        ours, expected = at_once.sample(seeds), by_hop.sample(seeds)
        assert same(ours, expected) and ours.edge_index.is_contiguous()
        assert all(torch.equal(getattr(ours, name), getattr(expected, name)) for name in ("rowptr", "rows", "arms"))
    assert hops.count(0) == 2


def test_fanout_minus_one_takes_all_and_zero_none(backend, device):
    graph = GRAPH.to(device)
    batch = build("thanos", graph, [-1, 0], backend=backend).sample([0])
    assert sorted(batch.edge_ids.tolist()) == (EDGES[1] == 0).nonzero().flatten().tolist()
    assert batch.num_sampled_edges[1] == 0
    assert (batch.probs == 1).all() and (batch.scale == 1).all()
    assert torch.equal(FullSampler(graph, 1, backend=backend).sample([0]).edge_ids, batch.edge_ids)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("edges", "seeds"), [(EDGES, [57, 58]), (EDGES, []), (EDGES[:, :0], [1, 2])])
def test_seeds_without_neighbours_stay_and_training_goes_on(kind, edges, seeds, backend, device):
    sampler = build(kind, Graph.from_edge_index(edges, 60).to(device), backend=backend)
    batch = sampler.sample(seeds)
    assert batch.nodes.tolist() == seeds and batch.edge_index.shape == (2, 0)
    assert {batch.nodes.dtype, batch.edge_index.dtype, batch.edge_ids.dtype, batch.degrees.dtype} == {torch.int64}
    assert {batch.probs.dtype, batch.scale.dtype} == {torch.float32}
    sampler.update(batch, torch.ones(len(seeds), 4))
    assert sampler.stats().get("updates", 1) == 1
    assert len(sampler.probabilities()) == edges.shape[1]


@pytest.mark.parametrize("kind", ["thanos", "unfused"])
def test_every_copy_of_a_seed_gets_neighbours_and_only_the_first_learns(kind, backend, device):
    edges = torch.tensor([[1, 2, 3, 4, 5, 0], [0, 0, 0, 0, 0, 6]])
    sampler = build(kind, Graph.from_edge_index(edges).to(device), [2], backend=backend)
    before = sampler.log_weights()
    batch = sampler.sample([0, 0, 6, 0])
    assert batch.nodes[:4].tolist() == [0, 0, 6, 0]
    assert batch.edge_index[1].tolist() == [0, 0, 1, 1, 2, 3, 3]
    assert batch.edge_index[0, 4] == 0
    sampler.update_rewards(batch, torch.ones(7))
    learned = batch.probs[:2] < 1
    before[batch.edge_ids[:2]] += learned * sampler.eta / batch.probs[:2]
    torch.testing.assert_close(sampler.log_weights(), before)


def test_seeds_in_any_form_give_the_same_batch(backend, device):
    ids = torch.tensor([2, 4, 6])
    forms = [torch.arange(2, 8)[::2], ids.int(), [2, 4, 6], np.array([6, 4, 2], np.uint16)[::-1], ids.to(device)]
    forms.append(torch.zeros(60, dtype=torch.bool).index_fill(0, ids, True))
    expected = build("thanos", GRAPH.to(device), backend=backend).sample(ids)
    assert all(same(build("thanos", GRAPH.to(device), backend=backend).sample(form), expected) for form in forms)


@pytest.mark.parametrize(
    ("seeds", "error", "names"),
    [
        ([3, -1], ValueError, "-1"),
        ([60], ValueError, "60"),
        ([1.5], TypeError, "1.5"),
        ([[1]], ValueError, "vector"),
        ([True, False], ValueError, "mask"),
        (["a"], TypeError, "seeds"),
    ],
)
def test_bad_seeds_are_named_and_change_nothing(seeds, error, names):
    sampler = build("thanos", GRAPH)
    with pytest.raises(error, match=names):
        sampler.sample(seeds)
    assert same(sampler.sample([0, 1]), build("thanos", GRAPH).sample([0, 1]))


@pytest.mark.parametrize("kind", [ThanosSampler, BanditSampler])
@pytest.mark.parametrize(
    "argument",
    [{"gamma": 0}, {"gamma": 1.1}, {"gamma": float("nan")}, {"eta": 0}, {"eta": float("inf")}, {"fanouts": [-2]}],
    ids=str,
)
def test_bad_arguments_are_named(kind, argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        kind(GRAPH, **argument)


@pytest.mark.parametrize("argument", [{"reward": "x"}, {"restart_every": 0}, {"backend": "x"}, {"fanouts": 3}], ids=str)
def test_bad_options_are_named(argument):
    with pytest.raises((TypeError, ValueError), match=next(iter(argument))):
        ThanosSampler(GRAPH, **argument)


@pytest.mark.parametrize("bad", [-1, float("nan"), float("inf")])
def test_bad_fixed_weights_are_named(bad):
    with pytest.raises(ValueError, match="weights"):
        WeightedSampler(star(2), [1], [1, bad])


def test_an_interrupted_call_does_not_spoil_the_next(monkeypatch):
    sampler = UniformSampler(GRAPH, [3, -1], seed=0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(sampler._policy, "expand", lambda *arguments: 1 / 0)
        sampler.sample([5, 6, 7])
    assert same(sampler.sample([0, 1]), UniformSampler(GRAPH, [3, -1], seed=0).sample([0, 1]))
