"""Shared draws: their tickets, their distribution, and the samplers and loaders that make them.

A statistical assertion raises a false alarm at most once in a million. Rows that have neighbours in common are not
independent, so the trials are unconnected copies of one small graph, over several batches.
"""

import copy
import pickle
from itertools import chain, combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data

from tests.graphs import RATES, converted, random_edges, shop
from tests.kernels.laws import assert_rates, assert_subsets, to_masks
from tests.sampler.kinds import hop_by_hop, same
from thanos_gnn.models import GCN, History
from thanos_gnn.sampler import Graph, UniformSampler, tickets
from thanos_gnn.sampler.loader import PygSampler, ThanosLinkLoader, ThanosLoader
from thanos_gnn.sampler.tickets import tickets_of

COPIES, BATCHES = 400, 6
TRIALS = COPIES * BATCHES


def copies(sources, targets, size):
    """Copy c has the nodes from c * size, and the edges from c * len(sources)."""
    edges = torch.tensor([sources, targets])
    return (edges[:, None] + size * torch.arange(COPIES)[:, None]).flatten(1)


def from_rows(rows, dtype=torch.int64):
    return Graph.from_csc(np.cumsum([0, *map(len, rows)]), torch.tensor([*chain(*rows)], dtype=dtype))


def shared(graph, fanouts=(3, 2), kind=UniformSampler, **options):
    return kind(graph, fanouts, shared=True, seed=0, **options)


@settings(max_examples=60)
@given(st.lists(st.lists(st.integers(0, 5), max_size=9), min_size=6, max_size=9), st.sampled_from([1, 4, 99]))
def test_a_ticket_stands_for_a_neighbour_and_its_rank_among_the_repeats(rows, at_once):
    graph = from_rows(rows, torch.int32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tickets, "_AT_ONCE", at_once)
        found = tickets_of(graph)
    pairs = [(node, row[:place].count(node)) for row in rows for place, node in enumerate(row)]
    later = sorted({pair for pair in pairs if pair[1]})
    assert found.tolist() == [len(rows) + later.index((node, rank)) if rank else node for node, rank in pairs]
    assert found.dtype == torch.int32 and (found is graph.indices) == (not later)


def test_a_mapped_graph_is_not_copied_and_draws_as_in_memory(tmp_path):
    graph = Graph.open(converted(tmp_path))
    assert tickets_of(graph) is graph.indices
    in_memory = Graph.from_csc(graph.indptr.clone(), graph.indices.clone())
    assert same(*(shared(each).sample(range(40)) for each in (graph, in_memory)))


def test_too_many_tickets_are_refused(monkeypatch):
    monkeypatch.setattr(tickets, "LIMIT", 4)
    assert tickets_of(from_rows([[1, 1], [], []])).tolist() == [1, 3]
    for rows in ([[1, 1, 1], [], []], [[]] * 5):
        with pytest.raises(ValueError, match="can tell 4 neighbours apart, and this graph has 5"):
            shared(from_rows(rows))


REPEATS = [1, 2, 1, 3, 1, 2]


def assert_all_subsets_equally(sampler):
    batches = sampler.sample_many([range(0, 4 * COPIES, 4)] * BATCHES)
    picks = torch.cat([batch.edge_ids for batch in batches]).view(-1, 3).cpu() % 6
    assert_subsets(to_masks(picks, 6), dict.fromkeys(combinations(range(6), 3), 1 / 20))
    assert all((batch.probs == 0.5).all() and (batch.scale == 2).all() for batch in batches)


def test_every_subset_of_repeated_edges_is_equally_likely(backend, device):
    graph = Graph.from_edge_index(copies(REPEATS, [0] * 6, 4)).to(device)
    assert_all_subsets_equally(shared(graph, [3], backend=backend))


def test_repeats_that_share_a_number_are_caught(monkeypatch):
    monkeypatch.setattr("thanos_gnn.sampler.fixed.tickets_of", lambda graph: graph.indices)
    sampler = shared(Graph.from_edge_index(copies(REPEATS, [0] * 6, 4)), [3], backend="torch")
    with pytest.raises(AssertionError, match="frequencies"):
        assert_all_subsets_equally(sampler)


@pytest.mark.parametrize("excluding", [False, True], ids=["all", "excluding"])
@pytest.mark.parametrize("timed", [False, True], ids=["untimed", "timed"])
def test_typed_edges_are_drawn_as_often_as_probs_say(timed, excluding, backend, device):
    """One seed has two edge types from the same nodes, with repeats in each."""
    sources = {("b", "one", "a"): [0, 1, 0, 2, 3, 0, 1, 4], ("b", "other", "a"): [4, 4, 0, 1, 2, 2, 3, 0]}
    times, fanouts = torch.tensor([3, 9, 1, 5, 5, 8, 2, 4]), dict(zip(sources, ([3], [2]), strict=True))
    seeds = torch.arange(COPIES)
    edges = {key: copies(own, [0] * 8, 5) // torch.tensor([[1], [5]]) for key, own in sources.items()}
    edge_times = dict.fromkeys(sources, times.repeat(COPIES)) if timed else None
    graph = Graph.from_typed_edges(edges, {"a": COPIES, "b": 5 * COPIES}, edge_times=edge_times).to(device)

    eligible, limits = torch.ones(2, 8, dtype=torch.bool), {}
    if timed:
        eligible &= times <= 5
        limits["until"] = [torch.full((COPIES,), 5)] * BATCHES
    if excluding:  # the first copy of a repeat, and one that is not repeated
        eligible[0, [0, 3]] = eligible[1, 4] = False
        limits["excluded"] = [torch.cat([8 * seeds, 8 * seeds + 3, 8 * (COPIES + seeds) + 4])] * BATCHES
    rates = (eligible * torch.tensor([[3], [2]]) / eligible.sum(1, keepdim=True)).flatten()

    batches = shared(graph, fanouts, backend=backend).sample_many([seeds] * BATCHES, **limits)
    ids, probs = (torch.cat([getattr(batch, name) for batch in batches]).cpu() for name in ("edge_ids", "probs"))
    kinds = ids // (8 * COPIES) * 8 + ids % 8
    torch.testing.assert_close(probs, rates[kinds])
    assert_rates(kinds.bincount(minlength=16), TRIALS, rates.double().numpy())


def assert_second_hop_is_uniform_where_reached(kind, backend, device):
    """Five nodes that all have each other, and themselves, for neighbours."""
    graph = Graph.from_edge_index(copies([*range(5)] * 5, np.arange(5).repeat(5).tolist(), 5)).to(device)
    batches = shared(graph, [2, 2], kind, backend=backend).sample_many([range(0, 5 * COPIES, 5)] * BATCHES)
    second = torch.cat([batch.edge_ids[batch.num_sampled_edges[0] :] for batch in batches]).cpu() % 25
    reached = torch.cat([batch.nodes[COPIES:][: batch.num_sampled_nodes[1]] for batch in batches]).cpu() % 5
    assert all(torch.allclose(batch.probs.cpu(), torch.tensor(0.4)) for batch in batches)
    assert_rates(second.bincount()[5:], reached.bincount()[1:].repeat_interleave(5).numpy(), np.full(20, 0.4))


def test_a_row_draws_uniformly_given_that_it_was_reached(backend, device):
    assert_second_hop_is_uniform_where_reached(UniformSampler, backend, device)


def test_one_set_of_numbers_for_all_hops_is_caught():
    def all_hops_alike(*arguments, **options):
        return hop_by_hop(UniformSampler(*arguments, **options), lambda hop: hop._replace(depth=0))

    with pytest.raises(AssertionError, match="frequencies"):
        assert_second_hop_is_uniform_where_reached(all_hops_alike, "torch", "cpu")


@pytest.mark.parametrize("static", [False, True])
def test_rows_with_the_same_neighbours_take_the_same_ones(static, backend, device):
    generator = torch.Generator().manual_seed(0)
    rows = [(20 + torch.randperm(50, generator=generator)).tolist() for _ in range(20)] + [[]] * 50
    sampler = shared(from_rows(rows).to(device), [3], backend=backend)
    first, second = (sampler.sample(range(20), static).nodes[20:] for _ in range(2))
    assert (first >= 0).sum() == (second >= 0).sum() == 3 and set(first.tolist()) != set(second.tolist())


def test_copies_views_and_saved_states_go_on_sharing(backend, device):
    graph, seeds = Graph.from_edge_index(random_edges(), 60).to(device), range(30)
    sampler = shared(graph, backend=backend)
    first = sampler.sample(seeds)
    assert same(first, sampler.frozen(seed=0).sample(seeds))
    assert not same(first, UniformSampler(graph, (3, 2), seed=0, backend=backend).sample(seeds))
    resumed = UniformSampler(graph, (3, 2), shared=True, backend=backend)
    resumed.load_state_dict(sampler.state_dict())
    others = [resumed, copy.deepcopy(sampler), pickle.loads(pickle.dumps(sampler))]
    second = sampler.sample(seeds)
    assert not same(first, second) and all(other.shared and same(second, other.sample(seeds)) for other in others)


def test_loaders_share_by_policy():
    data = Data(x=torch.zeros(60, 1), edge_index=random_edges())
    batch = next(iter(ThanosLoader(data, [3, 2], range(30), batch_size=30, policy="shared", seed=0)))
    assert batch.e_id.equal(shared(Graph.from_edge_index(data.edge_index, 60)).sample(range(30)).edge_ids)
    assert PygSampler(data, [2], policy="shared").sampler.shared
    links = ThanosLinkLoader(shop(), [2, 2], edge_label_index=RATES, batch_size=8, policy="shared")
    assert links.link_sampler.shared and next(iter(links)).num_edges


def test_replacement_and_weights_are_refused_by_name():
    data = Data(edge_index=random_edges(), weight=torch.ones(500), num_nodes=60)
    with pytest.raises(ValueError, match=r"shared=True .* replace=True"):
        ThanosLoader(data, [2], policy="shared", replace=True)
    with pytest.raises(ValueError, match=r"weight_attr .* policy='shared'"):
        ThanosLoader(data, [2], policy="shared", weight_attr="weight")
    sampler = shared(Graph.from_edge_index(data.edge_index))
    sampler.sample([0])
    sampler.replace = True
    with pytest.raises(ValueError, match=r"shared=True .* replace=True"):
        sampler.sample([0])
    with pytest.raises(AttributeError, match="shared"):
        sampler.shared = False


def test_fresh_history_makes_a_shared_batch_exact():
    torch.manual_seed(0)
    graph, model, x = Graph.from_edge_index(random_edges(), 60), GCN(5, 8, 2, 3).eval(), torch.randn(60, 5)
    model.remember(x, history := History(graph))
    batch, exact = shared(graph).sample(range(20)), model.inference(x, graph)[:20]
    errors = [(model(x[batch.nodes], batch, history=given) - exact).abs().max() for given in (history, None)]
    assert errors[0] < 0.01 < 0.1 < errors[1]  # messages are stored in 16 bits
