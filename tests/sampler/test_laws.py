"""The law of whole samplers. Each check allows 5 standard errors, a false alarm once in 1.7 million."""

import pytest
import torch

from tests.graphs import star
from tests.sampler.kinds import KINDS, build, same
from thanos_gnn.sampler import Graph, ThanosSampler, UniformSampler, WeightedSampler

DRAWS = 3000


def fits(counts, probs, draws=DRAWS):
    return bool(((counts - draws * probs).abs() <= 5 * (draws * probs * (1 - probs)).sqrt() + 1e-2).all())


@pytest.mark.parametrize("kind", KINDS)
def test_each_edge_is_drawn_as_often_as_its_probability(kind, backend, device):
    sampler = build(kind, star(20, device), [4], backend=backend)
    counts = sampler.sample([0] * DRAWS).edge_ids.bincount(minlength=20)
    assert fits(counts, sampler.probabilities())
    assert not fits(counts, sampler.probabilities() * 0.7)


@pytest.mark.parametrize("kind", [UniformSampler, ThanosSampler])
def test_a_fresh_row_reaches_all_six_pairs_equally(kind, backend, device):
    batch = kind(star(4, device), [2], backend=backend, seed=0).sample([0] * DRAWS)
    _, counts = (2**batch.edge_ids).view(-1, 2).sum(1).unique(return_counts=True)
    assert len(counts) == 6 and fits(counts, torch.tensor(1 / 6))


def test_weighted_draws_are_proportional_capped_and_unbiased(backend, device):
    weights = torch.tensor([0, 100, 4, 2, 0, 1, 1.0])
    sampler = WeightedSampler(star(7, device), [2], weights, backend=backend, seed=0)
    probs = torch.tensor([0, 1, 0.5, 0.25, 0, 0.125, 0.125], device=device)
    torch.testing.assert_close(sampler.probabilities(), probs)
    batch = sampler.sample([0] * DRAWS)
    assert fits(batch.edge_ids.bincount(minlength=7), probs)
    torch.testing.assert_close(batch.scale, 1 / probs[batch.edge_ids])
    assert batch.degrees[0] == 7


@pytest.mark.parametrize("fanout", [-1, 3, 5])
def test_an_edge_of_weight_zero_is_never_drawn(fanout, backend, device):
    graph = Graph.from_edge_index([[1, 0, 2, 3, 4], [0, 1, 0, 0, 0]]).to(device)
    sampler = WeightedSampler(graph, [fanout], [0, 0, 1e-60, 0, 5], backend=backend)
    for batch in (sampler.sample([0, 1]), sampler.frozen().sample([0, 1])):
        assert batch.edge_ids.tolist() == [2, 4] and batch.probs.tolist() == [1, 1]


@pytest.mark.parametrize("kind", ["uniform", "unfused"])
def test_rows_hops_and_calls_are_independent(kind, backend, device):
    """Every node has two private neighbours, so each row of a hop is one fair coin."""
    rows = 1000
    sources = torch.arange(rows, 7 * rows)
    graph = Graph.from_edge_index(torch.stack([sources, (sources - rows) // 2])).to(device)
    sampler = build(kind, graph, [1, 1], backend=backend)
    if sampler.learns:
        sampler.set_log_weights(torch.zeros(graph.num_edges))
    (first, second), (later, _) = ((sampler.sample(range(rows)).edge_ids % 2).view(2, rows) for _ in range(2))
    for other in (first.roll(1), second, later):
        assert fits((first == other).sum(), torch.tensor(0.5), rows)
    assert not fits((first == first).sum(), torch.tensor(0.5), rows)


def test_the_seed_decides_the_stream():
    def draw(seed):
        sampler = UniformSampler(star(1000), [5], seed=seed)
        return [sampler.sample([0, 0]) for _ in range(2)]

    assert all(map(same, draw(1), draw(1)))
    assert not any(same(a, b) for a in draw(1) for b in draw(2))
    torch.manual_seed(3)
    first, second = draw(None), draw(None)
    torch.manual_seed(3)
    assert same(first[0], draw(None)[0]) and not same(first[0], second[0])
