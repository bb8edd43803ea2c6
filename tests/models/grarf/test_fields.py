"""Growing fields: the rules, the limit on candidates, and the random choices."""

import pytest
import torch
from scipy import stats

from thanos_gnn.models.grarf import GRARF, Inputs
from thanos_gnn.models.grarf.actions import MAX_CANDIDATES, Actions
from thanos_gnn.models.grarf.growth import grow
from thanos_gnn.sampler import Graph


def mirrored(edges, num_nodes):
    edges = torch.cat([edges, edges.flip(0)], dim=1).unique(dim=1)
    return Graph.from_edge_index(edges[:, edges[0] != edges[1]], num_nodes)


def star(leaves):
    return mirrored(torch.stack([torch.zeros(leaves, dtype=torch.int64), torch.arange(1, leaves + 1)]), leaves + 1)


def randomised(features, size, q_head="bilinear", **options):
    torch.manual_seed(0)
    model = GRARF(features, 8, 3, size, seed=0, q_head=q_head, **options)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return model


def scattered():
    """Isolated nodes, small components and a large one."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(80, 5, generator=generator), mirrored(torch.randint(80, (2, 65), generator=generator), 80)


def neighbours(graph, node):
    return set(graph.indices[graph.indptr[node] : graph.indptr[node + 1]].tolist())


@pytest.mark.parametrize("q_head", ["bilinear", "linear"])
def test_each_step_is_the_greedy_one_and_growth_ends_only_when_it_must(q_head):
    x, graph = scattered()
    model, inputs = randomised(5, 4, q_head=q_head), Inputs(x, graph)
    fields = model.fields(inputs, torch.arange(80))
    assert {int((row >= 0).sum()) for row in fields} >= {1, 2, 5}

    def q(field, member, added):
        return model.constructor(inputs, torch.tensor([field]), torch.tensor([member]), torch.tensor([added]))

    for centre, row in enumerate(fields.tolist()):
        field = [centre]
        while len(field) < 5 and (members := [m for m in field if neighbours(graph, m) - set(field)]):
            member = max(members, key=lambda m: q(field, m, m)[0])
            field.append(max(neighbours(graph, member) - set(field), key=lambda n: q(field, member, n)[1]))
        assert row == field + [-1] * (5 - len(field))


@pytest.mark.parametrize("field", ["learned", "random"])
def test_every_back_end_grows_the_same_fields_in_any_batch(field, backend, device):
    graph, x = star(320), torch.randn(321, 5, generator=torch.Generator().manual_seed(0))
    model = randomised(5, 2, field=field)
    expected = model.fields(Inputs(x, graph, "numba"), torch.arange(321))
    inputs = Inputs(x.to(device), graph.to(device), backend)
    assert torch.equal(model.to(device).fields(inputs, [7, 0, 7]).cpu(), expected[[7, 0, 7]])


def test_a_hub_of_ten_thousand_costs_three_hundred_candidates():
    inputs = Inputs(torch.randn(10_001, 5), star(10_000))
    (field,) = randomised(5, 8).fields(inputs, [0])
    assert len(field.unique()) == 9 and field.min() == 0
    assert inputs.read.sum() == 1 + MAX_CANDIDATES == 301


def test_a_hubs_candidates_are_drawn_afresh_for_each_seed():
    graph, centre = star(600), torch.tensor([0])
    draws = [Actions(graph, seed).candidates(centre[:, None], centre).nodes for seed in range(25)]
    assert all(len(draw.unique()) == 300 for draw in draws)
    assert len(torch.cat(draws).unique()) == 600  # a leaf is missed with probability 2^-25


def test_exploration_is_uniform_and_comes_at_its_rate():
    """Two chi-squared tests, each with a false-alarm rate of 1e-4. Either rejects the other's law."""
    graph = star(4)
    scorer, actions = randomised(5, 1).scorer(Inputs(torch.randn(5, 5), graph)), Actions(graph, 0)

    def counts(rate, draws):
        picks = [grow(actions, torch.tensor([0]), 1, scorer, seed, rate)[0][0, 1] for seed in range(draws)]
        return torch.stack(picks).bincount(minlength=5)[1:].double()

    half = 300 * (counts(0.0, 1) / 2 + 1 / 8)
    always, sometimes = counts(1.0, 300), counts(0.5, 300)
    assert stats.chisquare(always).pvalue > 1e-4 > stats.chisquare(sometimes).pvalue
    assert stats.chisquare(sometimes, half).pvalue > 1e-4 > stats.chisquare(always, half).pvalue


def test_fields_follow_edges_backwards_and_survive_repeats_and_loops():
    graph = Graph.from_edge_index([[1] * 9 + [0, 2, 0], [0] * 9 + [0, 1, 3]], 5)
    for field in ("learned", "random"):
        rows = randomised(5, 4, field=field).fields(Inputs(torch.randn(5, 5), graph), [1, 2, 4, 0]).tolist()
        assert rows[:3] == [[1, 2, -1, -1, -1], [2, -1, -1, -1, -1], [4, -1, -1, -1, -1]]
        assert rows[3] in ([0, 1, 2, -1, -1], [0, 1, -1, -1, -1])


def test_bad_arguments_are_named():
    x, graph = scattered()
    model = randomised(5, 2)
    assert model.fields(Inputs(x, graph), torch.arange(0)).shape == (0, 3)
    with pytest.raises(ValueError, match="80"):
        model.fields(Inputs(x, graph), [80])
    with pytest.raises(ValueError, match="takes 5 features; x has 4"):
        model.inference(x[:, :4], graph)
    with pytest.raises(ValueError, match="a row for each of the 80 nodes"):
        model.inference(x[:9], graph)
    with pytest.raises(ValueError, match="q_head must be one of bilinear, linear"):
        GRARF(5, 8, 3, q_head="deep")
