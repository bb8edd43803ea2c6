"""`time_window` and `since`: a lower limit in time. Its probabilities are tested in `test_eligible.py`."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NodeLoader

from tests.graphs import EPOCH, FOLLOWS, RATED_BY, RATES, shop
from thanos_gnn.sampler import Graph, UniformSampler
from thanos_gnn.sampler.loader import PygSampler, ThanosLinkLoader, ThanosLoader


def log():
    generator = torch.Generator().manual_seed(0)
    edges, times = torch.randint(20, (2, 600), generator=generator), torch.randint(30, (600,), generator=generator)
    return Data(edge_index=edges, time=times, num_nodes=20)


def star(**times):
    return Graph.from_edge_index([[1, 2, 3, 4, 5], [0] * 5], **times)


@pytest.mark.parametrize("policy", ["uniform", "shared", "thanos"])
def test_every_hop_keeps_to_the_window_of_its_seed(policy, backend, device):
    data, times = log().to(device), torch.arange(20, device=device) + 8
    options = {"time_attr": "time", "time_window": 6, "policy": policy, "backend": backend}
    for batch in ThanosLoader(data, [3, 2], input_time=times, batch_size=10, **options):
        ages = batch.seed_time[batch.batch[batch.edge_index[1]]] - batch.time
        assert set(ages.tolist()) == set(range(7))
        targets, now = batch.n_id[batch.edge_index[1], None], (batch.time + ages)[:, None]
        within = ((data.edge_index[1] == targets) & (now - 6 <= data.time) & (data.time <= now)).sum(1)
        fanouts = torch.tensor([3, 2]).repeat_interleave(torch.tensor(batch.num_sampled_edges)).to(device)
        torch.testing.assert_close(batch.edge_prob, (fanouts / within).clamp(max=1))


def test_links_and_their_negatives_have_the_window_of_the_link():
    data = log()
    options = {"time_attr": "time", "time_window": 2, "neg_sampling": "binary", "batch_size": 50}
    for batch in ThanosLinkLoader(data, [-1], edge_label_time=data.time, **options):
        ages = batch.edge_label_time[batch.batch[batch.edge_index[1]]] - batch.time
        assert set(ages.tolist()) == {0, 1, 2}


def test_pygs_own_loader_takes_it_from_the_sampler():
    data, times = log(), torch.full((20,), 12)
    batch = next(iter(NodeLoader(data, PygSampler(data, [-1], time_attr="time", time_window=1), None, times)))
    assert set(batch.time.tolist()) <= {11, 12} and batch.num_edges > 0


def test_a_type_without_times_is_never_too_old(backend, device):
    data, times = shop().to(device), torch.full((12,), EPOCH + 5, device=device)
    options = {"time_attr": "time", "time_window": 0, "batch_size": 12, "backend": backend}
    (batch,) = ThanosLoader(data, [-1], "user", times, **options)
    assert batch[FOLLOWS].num_edges == data[FOLLOWS].num_edges
    assert batch[RATED_BY].num_edges == (data[RATES].time == EPOCH + 5).sum() > 0


def test_since_overrides_the_window_and_last_stays_within_it(backend, device):
    graph = star(edge_times=[1, 2, 3, 4, 5]).to(device)
    sampler = UniformSampler(graph, [3], temporal_strategy="last", time_window=1, backend=backend)
    assert sampler.sample([0], until=[4]).edge_ids.tolist() == [2, 3]
    assert sampler.sample([0, 0, 0], until=[4] * 3, since=[0, 4, 5]).edge_ids.tolist() == [1, 2, 3, 3]


def test_with_times_on_the_nodes_it_counts_back_from_the_seeds_own():
    sampler = UniformSampler(star(node_times=[7, 1, 4, 5, 7, 8]), [-1], time_window=3)
    assert sampler.sample([0]).nodes.tolist() == [0, 2, 3, 4]


@pytest.mark.parametrize("window", [2**63 - 1, 2**70])
def test_the_longest_window_does_not_overflow(window, backend, device):
    sampler = UniformSampler(star(edge_times=[-9, -8, -7, 0, 1]).to(device), [-1], time_window=window, backend=backend)
    assert sampler.sample([0], until=[-7]).edge_ids.tolist() == [0, 1, 2]
    assert sampler.sample([0], until=[0], since=[-(2**63)]).edge_ids.tolist() == [0, 1, 2, 3]


def test_a_window_needs_times_and_a_whole_number():
    with pytest.raises(ValueError, match="time_window needs a graph with times"):
        ThanosLoader(log(), [2], time_window=3)
    with pytest.raises(ValueError, match="since needs a graph with times"):
        UniformSampler(star()).sample([0], since=[0])
    for bad in (-1, 1.5):
        with pytest.raises((ValueError, TypeError), match="time_window"):
            UniformSampler(star(edge_times=[0] * 5), time_window=bad)
