"""Types, times, exclusion and replacement in the samplers: which edges may be drawn, and with what probability."""

import numpy as np
import pytest
import torch

from tests.graphs import BLOCKS, EPOCH, FOLLOWS, RATED_BY, RATES, TAGS, random_edges, shop
from tests.kernels import laws
from tests.sampler.kinds import KINDS, LEARNING, build, same, seeded_weights
from thanos_gnn.kernels import reference
from thanos_gnn.models import GCN
from thanos_gnn.sampler import ClusterSampler, Graph, ThanosSampler, UniformSampler, WeightedSampler
from thanos_gnn.sampler.pyg.stores import graph_of

pytestmark = pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")
TIMES = EPOCH + torch.tensor([3, 0, 5, 1, 3, 3, 9, 2, 4, 0, 7, 1])
D = len(TIMES)


def timed_star(device="cpu"):
    """Edge i comes from node i + 1 to node 0 at `TIMES[i]`."""
    return Graph.from_edge_index(torch.stack([torch.arange(D) + 1, torch.zeros(D).long()]), edge_times=TIMES).to(device)


def law(kind, log_weights, k):
    if kind == "uniform" or len(log_weights) <= k:
        return np.full(len(log_weights), min(k / len(log_weights), 1))
    return reference.exp3m_probabilities(log_weights.double().numpy(), k, 0 if kind == "weighted" else 0.4)[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("until", "window", "excluded"), [(3, None, []), (99, None, [1, 6, 7]), (4, None, [4, 10]), (5, 3, []), (9, 6, [4])]
)
def test_frequencies_are_the_probabilities_over_the_eligible_edges(kind, until, window, excluded, backend, device):
    graph, trials = timed_star(device), 4000
    eligible = (EPOCH + until >= TIMES).index_fill(0, torch.tensor(excluded).long(), False)
    eligible &= EPOCH + until - (window or 99) <= TIMES
    expected = np.zeros(D)
    expected[eligible] = law(kind, seeded_weights(graph)[eligible], 3)
    sampler = build(kind, graph, [3], backend=backend, time_window=window)
    batch = sampler.sample([0] * trials, until=[EPOCH + until] * trials, excluded=excluded).to("cpu")
    assert batch.num_sampled_edges == [3 * trials]
    np.testing.assert_allclose(batch.probs, expected[batch.edge_ids], rtol=1e-5)
    laws.assert_rates(batch.edge_ids.bincount(minlength=D), trials, expected)
    inverse = kind in ("weighted", "bandit")
    torch.testing.assert_close(batch.scale, 1 / batch.probs if inverse else (eligible.sum() / 3).expand(3 * trials))


@pytest.mark.parametrize("kind", KINDS)
def test_each_edge_type_of_a_target_is_drawn_by_itself(kind, backend, device):
    graph, fanouts = graph_of(shop()).to(device), {RATES: [9], FOLLOWS: [3], TAGS: [0], BLOCKS: [1], RATED_BY: [2]}
    sampler, trials = build(kind, graph, fanouts, backend=backend), 3000
    batch, (_, targets), expected = sampler.sample([5] * trials).to("cpu"), graph.edge_index().cpu(), np.zeros(260)
    for edge_type in (FOLLOWS, RATED_BY):
        own = [edge for edge in graph.edges_by_type[edge_type] if targets[edge] == 5]
        assert len(own) > fanouts[edge_type][0]
        expected[own] = law(kind, seeded_weights(graph)[own], fanouts[edge_type][0])
    np.testing.assert_allclose(batch.probs, expected[batch.edge_ids], rtol=1e-5)
    laws.assert_rates(batch.edge_ids.bincount(minlength=260), trials, expected)
    torch.testing.assert_close(sampler.probabilities().cpu()[batch.edge_ids], batch.probs)
    assert torch.equal(graph.edge_index().cpu()[:, batch.edge_ids], batch.nodes[batch.edge_index])
    assert torch.equal(batch.degrees, targets.bincount(minlength=graph.num_nodes)[batch.nodes])


@pytest.mark.parametrize("kind", KINDS)
def test_draws_with_replacement_are_independent(kind, backend, device):
    graph, trials = timed_star(device), 4000
    sampler = build(kind, graph, [3], replace=True, backend=backend)
    each = law("weighted" if kind == "weighted" else "uniform", seeded_weights(graph), 1)
    batch = sampler.sample([0] * trials, until=[2 * EPOCH] * trials).to("cpu")
    picks = batch.edge_ids.view(trials, 3).numpy()
    laws.assert_independent(picks[:, 0], picks[:, 2], each)
    laws.assert_rates(laws.to_masks(picks, D).sum(0), trials, 1 - (1 - each) ** 3)
    np.testing.assert_allclose(batch.probs, (1 - (1 - each) ** 3)[batch.edge_ids], rtol=1e-4)
    np.testing.assert_allclose(batch.scale, 1 / (3 * each[batch.edge_ids]), rtol=1e-4)
    torch.testing.assert_close(sampler.probabilities().cpu()[batch.edge_ids], batch.probs)


def test_our_models_read_a_batch_with_repeats():
    """Each node has one neighbour, so the repeats sum to exactly its message."""
    graph, x = Graph.from_edge_index([[1, 2, 0], [0, 1, 2]]), torch.randn(3, 4)
    batch, model = UniformSampler(graph, [4, 2], replace=True).sample([0]), GCN(4, 8, 2, 3).eval()
    assert batch.num_sampled_edges == [4, 2]
    torch.testing.assert_close(model(x[batch.nodes], batch), model.inference(x, graph)[:1])


@pytest.mark.parametrize("kind", ["uniform", *LEARNING])
def test_last_takes_the_latest_eligible_edges(kind, backend, device):
    sampler = build(kind, timed_star(device), [2], temporal_strategy="last", backend=backend)
    batch = sampler.sample([0] * 4, until=EPOCH + torch.tensor([3, 0, -1, 9]), excluded=[10])
    assert batch.edge_ids.tolist() == [4, 5, 1, 9, 2, 6] and batch.groups.tolist() == [0, 1, 2, 3, 0, 0, 1, 1, 3, 3]
    assert batch.probs.tolist() == batch.scale.tolist() == [1] * 6
    sampler.replace = True
    assert set(sampler.sample([0] * 20, until=[EPOCH + 3] * 20).edge_ids.tolist()) == {4, 5}


@pytest.mark.parametrize("mode", [{"replace": True}, {"temporal_strategy": "last"}])
def test_a_fixed_law_teaches_nothing(mode):
    fixed, free = ThanosSampler(timed_star(), [2], **mode), ThanosSampler(timed_star(), [2])
    batch = fixed.sample([0], until=[EPOCH + 9])
    fixed.update(batch, torch.ones(len(batch.nodes), 2))
    assert not fixed.learns and not fixed.log_weights().any()
    with pytest.raises(ValueError, match="cannot teach"):
        free.update_rewards(batch, torch.ones(2))


@pytest.mark.parametrize("kind", LEARNING)
def test_only_drawn_eligible_edges_learn_and_a_row_learns_once(kind, backend, device):
    sampler = build(kind, timed_star(device), [2], backend=backend)
    before = sampler.log_weights()
    batch = sampler.sample([0, 0], until=[EPOCH + 3, EPOCH + 9], excluded=[1])
    sampler.update_rewards(batch, torch.ones(4))
    steps = torch.where(batch.probs < 1, 0.01 / batch.probs, 0)[:2]
    torch.testing.assert_close(sampler.log_weights(), before.index_add(0, batch.edge_ids[:2], steps))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_with_nothing_eligible_stay_in_the_batch(kind, backend, device):
    sampler = build(kind, timed_star(device), [3, 2], backend=backend)
    for limits in ({"until": [EPOCH - 1]}, {"until": [EPOCH + 9], "excluded": range(D)}):
        batch = sampler.sample([0], **limits)
        assert batch.nodes.tolist() == [0] and batch.num_sampled_edges == [0, 0]
        sampler.update(batch, torch.ones(1, 2))
    assert sampler.sample([], until=[], excluded=[]).num_sampled_nodes == [0, 0, 0]
    assert sampler.sample([0], until=[EPOCH]).edge_ids.sort().values.tolist() == [1, 9]


def test_a_seed_has_its_own_time_at_every_hop(backend, device):
    edges, times = random_edges(), EPOCH + torch.arange(60) % 7
    graph = Graph.from_edge_index(edges, 60, node_times=times).to(device)
    batch = UniformSampler(graph, [-1, 2], backend=backend).sample([0, 3, 13]).to("cpu")
    assert (times[batch.nodes] <= times[[0, 3, 13]][batch.groups]).all() and batch.num_sampled_edges[1]
    assert torch.equal(*batch.groups[batch.edge_index])
    assert batch.num_sampled_edges[0] == sum(
        ((edges[1] == v) & (times[edges[0]] <= times[v])).sum() for v in (0, 3, 13)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_many_keep_their_limits_apart(kind, backend, device):
    graph = graph_of(shop(), "time").to(device)
    together, in_turn = (build(kind, graph, backend=backend) for _ in "ab")
    seeds, until, excluded = [[1, 14], [], [14]], [[EPOCH + 5, EPOCH + 8], [], [EPOCH + 6]], [range(40), [3], []]
    for batch, *own in zip(
        together.sample_many(seeds, until=until, excluded=excluded), seeds, until, excluded, strict=True
    ):
        assert same(batch, in_turn.sample(own[0], until=own[1], excluded=own[2]))


def test_weights_of_zero_go_with_times_and_exclusion():
    sampler = WeightedSampler(timed_star(), [-1], torch.arange(D) % 2)
    assert sampler.sample([0], until=[EPOCH + 3], excluded=[2, 3]).edge_ids.tolist() == [1, 9, 11, 7, 5]


def test_a_typed_policy_is_saved_and_restored():
    trained, fresh = build("thanos", graph_of(shop())), ThanosSampler(graph_of(shop()), [3, 2])
    fresh.load_state_dict(trained.state_dict())
    assert same(fresh.sample([2, 13]), trained.sample([2, 13])) and fresh.stats()["learned_row_share"] == 1


def test_settings_take_effect_at_the_next_draw():
    sampler = UniformSampler(graph_of(shop()), [1])
    assert sampler.sample([5]).num_sampled_edges == [2]
    sampler.fanouts[0] = 2
    assert sampler.sample([5]).num_sampled_edges == [4]
    sampler.num_neighbors = dict.fromkeys([RATES, TAGS, BLOCKS, RATED_BY], (0,)) | {"user__follows__user": [3]}
    assert sampler.sample([5]).num_sampled_edges == [3] == sampler.fanouts and sampler.num_neighbors[FOLLOWS] == [3]
    sampler.num_neighbors[FOLLOWS][0] = -2
    with pytest.raises(ValueError, match="at least -1"):
        sampler.sample([5])


@pytest.mark.parametrize(
    ("act", "names"),
    [
        (lambda: Graph.from_edge_index([[0], [1]], edge_times=[0.5]), "edge times must hold integers"),
        (lambda: Graph.from_edge_index([[0], [1]], node_times=[0]), r"node times must have shape \[2\]"),
        (lambda: Graph.from_edge_index([[0], [1]], edge_times=[0], node_times=[0, 0]), "not on both"),
        (lambda: Graph.from_typed_edges({RATES: [[0], [0]]}, {"user": 1}), "must join two of the node types"),
        (lambda: Graph.from_typed_edges({RATES: [[0], [1]]}, {"user": 9, "item": 1}), r"'rates'.*\[0, 1\); got 1"),
        (lambda: Graph.from_typed_edges({}, {"user": 1}, node_times={"usr": [0]}), "'usr', which is no node type"),
        (lambda: Graph([0, 2], [0, 0], times=[1, 0]), "ascend"),
        (lambda: Graph([0, 2], [0, 0], node_times=[1]), "node_times needs times"),
        (lambda: UniformSampler(timed_star()).sample([0]), "until must give"),
        (lambda: UniformSampler(timed_star()).sample([0], until=[1.7e18]), "until must hold integers"),
        (lambda: UniformSampler(timed_star()).sample([0], until=[1, 2]), r"until must have shape \[1\]"),
        (lambda: UniformSampler(timed_star()).sample([0], until=[1], excluded=[D]), "excluded must lie in"),
        (lambda: UniformSampler(timed_star()).sample_many([[0]], until=[]), "an entry for each of 1"),
        (lambda: UniformSampler(graph_of(shop())).sample([0], until=[1]), "needs a graph with times"),
        (lambda: UniformSampler(graph_of(shop())).sample([0], static=True), "static.*types"),
        (lambda: UniformSampler(graph_of(shop()), {RATES: [1]}), "lacks the edge type"),
        (lambda: UniformSampler(graph_of(shop()), {("a", "to", "b"): [1]}), "none of the edge types"),
        (
            lambda: UniformSampler(graph_of(shop()), {key: [1] * len(key[0]) for key in shop().edge_types}),
            "hops must be the same",
        ),
        (lambda: UniformSampler(timed_star(), [10**9], replace=True).sample([0], until=[0]), "at most 4096"),
        (lambda: UniformSampler(timed_star(), temporal_strategy="last").probabilities(), "seed's time"),
        (lambda: WeightedSampler(timed_star(), [1], torch.ones(D), temporal_strategy="last"), "WeightedSampler .*last"),
        (lambda: ClusterSampler(graph_of(shop()), 2), "ClusterSampler needs a plain graph"),
    ],
)
def test_what_cannot_be_drawn_is_named(act, names):
    with pytest.raises((TypeError, ValueError), match=names):
        act()
