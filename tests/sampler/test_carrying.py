"""A policy carried over to a graph that has gained or lost edges."""

import math

import pytest
import torch

from tests.graphs import RATES, random_edges, shop
from tests.sampler.kinds import LEARNING, build
from thanos_gnn.sampler import AgreementSampler, BanditSampler, Graph, ThanosSampler, UniformSampler

EDGES = random_edges()
GRAPH = Graph.from_edge_index(EDGES, 60)


def by_edge(sampler):
    """Each edge's probability, by its ends. Repeated ones are listed together."""
    found = {}
    for ends, chance in zip(sampler.graph.edge_index().T.tolist(), sampler.probabilities().tolist(), strict=True):
        found.setdefault(tuple(ends), []).append(chance)
    return found


@pytest.mark.parametrize("kind", LEARNING)
def test_the_same_edges_in_another_order_and_new_nodes_change_no_probability(kind, backend, device):
    old = build(kind, GRAPH.to(device), backend=backend)
    old.update_rewards(batch := old.sample(range(9)), torch.ones(len(batch.probs)))
    edges = torch.cat([EDGES.flip(1), torch.tensor([[1, 2, 3, 4, 5], [61] * 5])], 1)
    new = build(kind, Graph.from_edge_index(edges, 62).to(device), backend=backend)
    new.carry_over(old)
    before, after = by_edge(old), by_edge(new)
    assert all(sorted(after[ends]) == pytest.approx(sorted(before[ends]), abs=1e-5) for ends in before)
    assert after[1, 61] == pytest.approx([0.6]) and new.stats()["updates"] == 1


def test_a_new_edge_gets_the_mean_weight_of_those_that_stayed():
    old, new = (
        ThanosSampler(Graph.from_edge_index(torch.tensor([sources, [0] * 4]), 9), [1], gamma=0.2)
        for sources in ([1, 2, 3, 4], [8, 3, 2, 1])
    )
    old.set_log_weights(torch.tensor([1, 2, 3, 100.0]).log())
    new.carry_over(old)
    expected = {(source, 0): [pytest.approx(0.05 + 0.8 * weight / 8)] for source, weight in {8: 2, 3: 3, 2: 2}.items()}
    assert by_edge(new) == expected | {(1, 0): [pytest.approx(0.15)]}


def test_edges_are_known_within_their_types():
    data = shop()
    sizes, edges = {key: data[key].num_nodes for key in data.node_types}, {RATES: data[RATES].edge_index}
    old, new = (build("thanos", Graph.from_typed_edges(edges, sizes | more)) for more in ({}, {"user": 20}))
    new.set_log_weights(torch.zeros(90))
    new.carry_over(old)
    torch.testing.assert_close(new.probabilities(), old.probabilities())


def test_agreement_keeps_its_beliefs():
    logits, smaller = 3 * torch.randn(60, 3), Graph.from_edge_index(EDGES[:, 100:], 60)
    old, new, direct = AgreementSampler(GRAPH), AgreementSampler(smaller), AgreementSampler(smaller)
    old.observe(logits), direct.observe(logits), new.carry_over(old)
    new.refresh()
    torch.testing.assert_close(new.probabilities(), direct.probabilities())
    assert not math.isclose(new.stats()["entropy_ratio"], 1, abs_tol=1e-3)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="cannot continue from a BanditSampler"):
        ThanosSampler(GRAPH).carry_over(BanditSampler(GRAPH))
    with pytest.raises(TypeError, match="must be a sampler"):
        UniformSampler(GRAPH).carry_over(UniformSampler(GRAPH).state_dict())
    with pytest.raises(ValueError, match="with types and one without"):
        ThanosSampler(Graph.from_typed_edges({("a", "to", "b"): EDGES}, {"a": 60, "b": 60})).carry_over(
            ThanosSampler(GRAPH)
        )
