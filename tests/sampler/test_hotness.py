"""Ranking the feature cache by trial batches."""

import numpy as np
import pytest
import torch

from tests.graphs import planted, random_edges
from tests.sampler.kinds import KINDS, build, same
from thanos_gnn.harness.training import build_trainer, dataset_of, fit, resolve
from thanos_gnn.sampler import Features, Graph, UniformSampler
from thanos_gnn.sampler.store.hotness import TRIALS, hotness, trial_reads


def cached_rows(features):
    """Found by what a read still gives once the host's rows are gone."""
    features.x.numpy().fill(0)
    return features.read(range(len(features))).any(1).nonzero().flatten().tolist()


def test_the_cache_holds_what_the_seeds_reach_and_then_the_highest_degrees(backend, device):
    """The seeds' corner of the graph is sparser than the rest, in which the last node has the most edges."""
    rows = [[1, 2], [2], [3], [], *([4] * degree for degree in range(3, 19))]
    graph = Graph.from_csc(np.cumsum([0, *map(len, rows)]), [node for row in rows for node in row]).to(device)
    trials = {"sampler": UniformSampler(graph, [2, 2], backend=backend), "seed_batches": [[0]]}
    room = 4 * 20 + 6 * 8
    for given, expected in (({}, [*range(14, 20)]), (trials, [0, 1, 2, 3, 18, 19])):
        features = Features(torch.ones(20, 2), device, room, graph=graph, backend=backend, **given)
        if device.type == "cpu":  # which keeps no cache by itself
            features._fill_cache(room, **given)
        assert cached_rows(features) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_trials_leave_the_sampler_and_torchs_generator_as_they_were(kind):
    graph = Graph.from_edge_index(random_edges(), 60)
    tried, untouched, state = build(kind, graph), build(kind, graph), torch.get_rng_state()
    reads = trial_reads(tried, [[0, 1], [1, 59]])
    assert reads[[1, 59]].tolist() == [TRIALS, TRIALS // 2] and torch.get_rng_state().equal(state)
    assert same(tried.sample([0, 5]), untouched.sample([0, 5]))
    assert same(tried.frozen().sample([0, 5]), untouched.frozen().sample([0, 5]))


def test_trials_take_every_edge_where_the_seeds_times_are_unknown():
    graph = Graph.from_edge_index([[1, 2], [0, 0]], edge_times=[5, 2**62])
    assert trial_reads(UniformSampler(graph, [2]), [[0]]).tolist() == [TRIALS] * 3


@pytest.mark.parametrize("favoured", [1, 30])
def test_counts_are_trusted_only_beyond_luck(favoured):
    """Chances follow the degree, but for a tenth of the nodes, which are `favoured` so many times."""
    generator = torch.Generator().manual_seed(0)
    degrees = torch.randint(1, 100, (50_000,), generator=generator)
    chances = degrees * 1e-4 * torch.where(torch.arange(50_000) < 5000, favoured, 1)
    reads = torch.binomial(torch.full_like(chances, TRIALS), chances, generator=generator).int()
    by_degree, by_counts, found = (
        chances[ranking.topk(5000).indices].sum()
        for ranking in (degrees, 100 * reads + degrees, hotness(degrees, reads))
    )
    assert found > 0.97 * max(by_degree, by_counts) and found > 1.15 * min(by_degree, by_counts)


def test_with_nothing_read_the_order_is_by_degree():
    degrees = torch.tensor([3, 0, 900, 4, 5])
    assert hotness(degrees, torch.zeros(5, dtype=torch.int32)).argsort().equal(degrees.argsort())


def test_half_of_the_arguments_are_refused():
    x, sampler = torch.ones(60, 2), UniformSampler(Graph.from_edge_index(random_edges(), 60))
    with pytest.raises(TypeError, match="needs sampler="):
        Features(x, "cpu", seed_batches=[[0]])
    for seeds in (None, torch.arange(9)):
        with pytest.raises(TypeError, match="needs seed_batches="):
            Features(x, "cpu", sampler=sampler, seed_batches=seeds)
    with pytest.raises(ValueError, match="graph has 2 nodes"):
        Features(x, "cpu", graph=Graph.from_edge_index([[0], [1]]), sampler=sampler, seed_batches=[[0]])


@pytest.mark.parametrize("task", ["classes", "links"])
def test_a_trainers_trials_start_from_its_own_seeds_and_change_no_result(task, tmp_path):
    np.savez(tmp_path / "graph.npz", **planted())
    settings = resolve(dataset=str(tmp_path / "graph.npz"), task=task, epochs=2, hidden=8, device="cpu")

    def losses(with_trials):
        trainer = build_trainer(dataset_of(settings), settings)
        if with_trials:
            reads = trial_reads(trainer.sampler, trainer._trial_seeds())
            seeds = trainer.task.seeds(trainer.task.train)
            assert reads[seeds].all() and len(seeds.unique()) > 100
        return [epoch["loss"] for epoch in fit(trainer).epochs]

    assert losses(True) == losses(False)
