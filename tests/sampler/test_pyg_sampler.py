"""`PygSampler` behind PyG's own `NodeLoader` and `LinkLoader`."""

import copy

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import LinkLoader, NodeLoader

from tests.graphs import RATES, random_edges, shop
from thanos_gnn.sampler.loader import PygSampler, ThanosLinkLoader, ThanosLoader

pytestmark = [
    pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning"),
    pytest.mark.filterwarnings("ignore:Cannot convert to bidirectional"),
]


@pytest.fixture
def data():
    return Data(x=1 + torch.randn(60, 4, generator=torch.Generator().manual_seed(0)), edge_index=random_edges())


@pytest.mark.parametrize("kind", ["directional", "bidirectional", "induced"])
@pytest.mark.parametrize("links", [False, True])
@pytest.mark.parametrize("typed", [False, True])
def test_it_draws_and_learns_as_the_loaders_do(data, typed, links, kind):
    data, options = shop() if typed else data, {"num_neighbors": [2, 2], "subgraph_type": kind, "seed": 0}
    if links:
        inputs = {"edge_label_index": RATES if typed else None, "neg_sampling": "binary", "batch_size": 50}
    else:
        inputs = {"input_nodes": "user" if typed else None, "batch_size": 8}
    sampler = PygSampler(data, **options)
    theirs = (LinkLoader if links else NodeLoader)(data, sampler, **inputs)
    ours = (ThanosLinkLoader if links else ThanosLoader)(data, lookahead=1, **options, **inputs)
    for batch, expected in zip(theirs, ours, strict=True):
        for store, own in zip(batch.edge_stores, expected.edge_stores, strict=True):
            assert torch.equal(store.edge_index, own.edge_index)
        sampler.update(batch.clone().to("cpu")), ours.update(expected)
    learned = sampler.sampler.log_weights()
    assert learned.any() and torch.equal(learned, ours.dataset.sampler.log_weights())


def test_batches_from_workers_teach_the_main_processs_policy(data):
    sampler = PygSampler(data, [3], seed=0)
    batches = list(NodeLoader(data, sampler, torch.zeros(4).long(), num_workers=2, multiprocessing_context="fork"))
    assert len({tuple(batch.e_id.tolist()) for batch in batches}) == 4
    sampler.update_rewards(batches[1], torch.ones(3))
    assert sampler.sampler.log_weights().nonzero().flatten().tolist() == sorted(batches[1].e_id.tolist())


def test_a_batch_of_a_batch_teaches_the_sampler_that_drew_it_last(data):
    part = next(iter(ThanosLoader(data, [5, 5], batch_size=8)))
    del part.n_id, part.e_id
    sampler = PygSampler(part, [1], seed=0)
    batch = next(iter(NodeLoader(part, sampler)))
    sampler.update_rewards(batch, torch.ones(1))
    assert sampler.sampler.log_weights().nonzero().flatten().tolist() == batch.e_id.tolist()


def test_a_shallow_copy_is_a_view_with_settings_of_its_own(data):
    sampler = PygSampler(data, [3])
    view = copy.copy(sampler)
    view.num_neighbors, view.disjoint = [1, 1], True
    batch = next(iter(NodeLoader(data, view)))
    assert batch.num_sampled_edges[0] == 1 and "batch" in batch
    assert (sampler.num_neighbors, sampler.disjoint) == ([3], False)
    with pytest.raises(RuntimeError, match="frozen"):
        view.update(batch)
    assert ThanosLoader(data, neighbor_sampler=view).node_sampler is view.sampler


def test_foreign_batches_and_unknown_arguments(data):
    PygSampler(data, [3], policy="uniform").update(data)
    with pytest.raises(ValueError, match="PygSampler that learns"):
        PygSampler(data, [3]).update(data)
    with pytest.raises(TypeError, match="'gama'"):
        PygSampler(data, [3], gama=0.1)
