import copy
import pickle
import warnings

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from torch.overrides import TorchFunctionMode
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.loader import CachedLoader, NeighborLoader, PrefetchLoader
from torch_geometric.nn import GAT, GCN, GraphSAGE

from thanos_gnn.sampler import BanditSampler, FullSampler, Graph, ThanosSampler, UniformSampler, WeightedSampler
from thanos_gnn.sampler.loader import ThanosLoader

N, E = 60, 500
pytestmark = pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")


@pytest.fixture
def data():
    """Unsorted edges, with repeats and self loops. The last five nodes have none."""
    torch.manual_seed(0)
    return Data(
        x=torch.randn(N, 8) + 1,
        y=torch.randint(3, (N,)),
        edge_index=torch.randint(N - 5, (2, E)),
        edge_attr=torch.randn(E, 2),
        train_mask=torch.arange(N) % 3 == 0,
        name="toy",
    )


def first(loader):
    return next(iter(loader))


def seeds_of(loader):
    return [batch.n_id[: batch.batch_size].tolist() for batch in loader]


def warned(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [str(warning.message) for warning in caught]


def test_batches_keep_pygs_contract(data, backend, device):
    data = data.to(device)
    loader = ThanosLoader(data, [3, 2], input_nodes=data.train_mask, batch_size=12, backend=backend)
    assert isinstance(loader, NeighborLoader) and len(loader) == 2 and loader.batch_size == 12
    degrees = data.edge_index[1].bincount(minlength=N)
    for batch, seeds in zip(loader, data.train_mask.nonzero().flatten().split(12), strict=True):
        assert all(value.device.type == device.type for _, value in batch if torch.is_tensor(value))
        assert batch.batch_size == len(seeds) == batch.num_sampled_nodes[0]
        assert torch.equal(batch.n_id[: len(seeds)], seeds) and torch.equal(batch.input_id, seeds)
        assert len(batch.num_sampled_nodes) == 3 and sum(batch.num_sampled_nodes) == batch.num_nodes
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert torch.equal(batch.x, data.x[batch.n_id]) and torch.equal(batch.y, data.y[batch.n_id])
        assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id]) and batch.name == "toy"
        fanout = torch.tensor([3, 2]).repeat_interleave(torch.tensor(batch.num_sampled_edges)).to(device)
        uniform = (fanout / degrees[batch.n_id[batch.edge_index[1]]]).clamp(max=1)
        torch.testing.assert_close(batch.edge_prob, uniform)
        torch.testing.assert_close(batch.edge_scale, 1 / uniform)
    loader.update(batch)
    assert loader.node_sampler.log_weights().any()


@pytest.mark.gpu
def test_nothing_is_sent_to_the_cpu(data):
    class Spy(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            called.add(function.__name__)
            return function(*args, **kwargs or {})

    called, data = set(), data.cuda()
    with Spy():
        loader = ThanosLoader(data, [3, 3], input_nodes=data.train_mask, batch_size=8, backend="torch")
        loader.update(first(loader))
    assert "index_select" in called and not called & {"cpu", "numpy"}


@pytest.mark.parametrize("form", [list, np.array, lambda ids: torch.tensor(ids, dtype=torch.int32)])
def test_input_id_is_a_position_among_ids_and_an_id_in_a_mask(data, form):
    batch = first(ThanosLoader(data, [2], input_nodes=form([9, 4, 9]), batch_size=8))
    assert batch.n_id[:3].tolist() == [9, 4, 9] and batch.input_id.tolist() == [0, 1, 2]
    assert first(ThanosLoader(data, [2], data.train_mask.numpy(), batch_size=3)).input_id.tolist() == [0, 3, 6]
    assert first(ThanosLoader(data, [2], form([9, 4]), input_id=torch.tensor([7, 5]))).input_id.tolist() == [7]


def test_other_forms_of_data(data):
    plain = first(ThanosLoader(data, [3], batch_size=9, seed=0))
    data.edge_index, data.code, data.n_id, data.num_nodes = (
        EdgeIndex(data.edge_index),
        np.arange(N),
        -torch.arange(N),
        N,
    )
    data.x = data.x.to_sparse()
    loader = ThanosLoader(data, [3], batch_size=9, seed=0)
    batch = first(loader)
    assert torch.equal(batch.edge_index, plain.edge_index) and batch.num_nodes == plain.num_nodes
    assert torch.equal(batch.code, plain.n_id) and torch.equal(batch.n_id, -plain.n_id)
    loader.update(batch)
    del loader.data.x  # as scripts do before layer-wise inference
    assert "x" not in first(loader)
    with pytest.raises(ValueError, match=r"no x.*update\(batch, h\)"):
        loader.update(first(loader))


def test_no_seeds_and_no_edges(data):
    assert list(ThanosLoader(data, [3], input_nodes=[], shuffle=True)) == []
    for loader in (ThanosLoader(Data(x=data.x), [3]), ThanosLoader(data, [3], input_nodes=[N - 1])):
        for batch in (loader([0]), loader([])):
            assert batch.num_sampled_edges == [0] and len(batch.x) == batch.batch_size
            loader.update(batch)
        assert loader.node_sampler.stats()["updates"] == 2


def test_dataloader_options_keep_their_meaning(data):
    nodes = torch.arange(10, 15)
    for options, expected in [
        ({}, [[10], [11], [12], [13], [14]]),
        ({"batch_size": 2, "drop_last": True}, [[10, 11], [12, 13]]),
        ({"batch_size": 2, "sampler": [4, 0, 0]}, [[14, 10], [10]]),
        ({"batch_sampler": [[1], [3, 2]]}, [[11], [13, 12]]),
        ({"batch_size": None, "sampler": [[1], [3, 2]]}, [[11], [13, 12]]),
    ]:
        loader = ThanosLoader(data, [2], nodes, **options)
        assert seeds_of(loader) == expected and len(loader) == len(expected)
    with pytest.raises(ValueError, match="mutually exclusive"):
        ThanosLoader(data, [2], sampler=[0], shuffle=True)


def test_shuffling_is_new_each_epoch_and_follows_the_seed(data):
    def build(**options):
        return ThanosLoader(data, [-1], batch_size=N, shuffle=True, **options)

    loader = build(seed=1)
    (one,), (two,) = seeds_of(loader), seeds_of(loader)
    assert one != two and sorted(one) == sorted(two) == list(range(N))
    assert seeds_of(build(seed=1)) == [one] != seeds_of(build(seed=2))
    loader.set_epoch(1)
    assert seeds_of(loader) == [two]
    orders = [seeds_of(build(generator=torch.Generator().manual_seed(seed))) for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]
    with pytest.raises(ValueError, match="your own generator"):
        build(generator=torch.Generator()).set_epoch(1)


@pytest.mark.parametrize("model", [GraphSAGE, GAT])
def test_stock_models_trim_and_infer(data, model):
    model = model(8, 16, 2, 3).eval()
    exact = model(data.x, data.edge_index)
    batch = first(ThanosLoader(data, [-1, -1], batch_size=7))
    torch.testing.assert_close(model(batch.x, batch.edge_index)[:7], exact[:7])

    loader = ThanosLoader(data, [3, 2], batch_size=7)
    batch = first(loader)
    hops = {"num_sampled_nodes_per_hop": batch.num_sampled_nodes, "num_sampled_edges_per_hop": batch.num_sampled_edges}
    trimmed = model(batch.x, batch.edge_index, **hops)
    assert len(trimmed) < batch.num_nodes
    torch.testing.assert_close(trimmed[:7], model(batch.x, batch.edge_index)[:7])

    for full in ({"num_neighbors": [-1]}, {"neighbor_sampler": loader.node_sampler.frozen([-1])}):
        for cache in (False, True):
            torch.testing.assert_close(model.inference(ThanosLoader(data, batch_size=16, **full), cache=cache), exact)


def test_stock_gcn_is_unbiased_with_edge_scale(data):
    """Fails by chance under once in 10⁵ runs: 180 means, each within 6 standard errors."""
    data = T.GCNNorm()(Data(x=data.x, edge_index=data.edge_index))
    model = GCN(8, 3, 1, normalize=False).requires_grad_(False)
    exact = model(data.x, data.edge_index, data.edge_weight)
    loader = ThanosLoader(data, [4], batch_size=N, seed=0)
    batches = [first(loader) for _ in range(300)]

    def is_unbiased(weights):
        draws = torch.stack([model(batch.x, batch.edge_index, weights(batch)) for batch in batches])
        return bool(((draws.mean(0) - exact).abs() <= 6 * draws.std(0) / 300**0.5 + 1e-5).all())

    assert is_unbiased(lambda batch: batch.edge_weight * batch.edge_scale)
    assert not is_unbiased(lambda batch: batch.edge_weight)


def spoil(batch):
    batch.edge_index.zero_(), batch.edge_prob.fill_(0.01), batch.e_id.zero_()
    return batch


@pytest.mark.parametrize(
    "change",
    [
        lambda batch: batch.to("cuda" if torch.cuda.is_available() else "cpu"),
        lambda batch: batch.clone(),
        lambda batch: pickle.loads(pickle.dumps(batch)),
        copy.copy,
        copy.deepcopy,
        T.ToUndirected(),
        spoil,
    ],
)
def test_update_is_the_samplers_whatever_befell_the_batch(data, change):
    twin = ThanosSampler(Graph.from_edge_index(data.edge_index, N), [3, 2], eta=0.1, reward="normalized", seed=3)
    drawn = twin.sample(range(20))
    twin.update(drawn, data.x[drawn.nodes])
    assert twin.log_weights().any()
    for transform in (None, change, lambda batch: Data(x=batch.x, edge_index=batch.edge_index)):
        loader = ThanosLoader(data, [3, 2], batch_size=20, seed=3, transform=transform)
        loader.update(change(first(loader)) if transform is None else first(loader))
        torch.testing.assert_close(loader.node_sampler.log_weights(), twin.log_weights())


def test_options_and_messages_reach_the_sampler(data):
    options = {"gamma": 0.2, "eta": 0.03, "restart_every": None, "reward": "paper", "backend": "torch", "seed": 5}
    loader = ThanosLoader(data, [3], batch_size=20, **options)
    assert {name: getattr(loader.node_sampler, name) for name in options} == options
    twin = ThanosSampler(loader.node_sampler.graph, [3], **options)
    batch, drawn = first(loader), twin.sample(range(20))
    h, weight = torch.randn(batch.num_nodes, 4, requires_grad=True), torch.rand(batch.num_edges)
    loader.update(batch, h, weight), twin.update(drawn, h, weight)
    loader.update_rewards(batch, weight), twin.update_rewards(drawn, weight)
    assert twin.log_weights().any() and torch.equal(loader.node_sampler.log_weights(), twin.log_weights())


def test_update_refuses_other_batches(data):
    loader = ThanosLoader(data, [3])
    with pytest.raises(ValueError, match="from a ThanosLoader"):
        loader.update(data)
    with pytest.raises(ValueError, match="another graph"):
        loader.update(first(ThanosLoader(Data(x=data.x, edge_index=data.edge_index.flip(0)), [3])))


def test_a_pickled_batch_leaves_the_graph_behind():
    data = Data(edge_index=torch.randint(1000, (2, 50_000)), num_nodes=1000)
    assert len(pickle.dumps(first(ThanosLoader(data, [3])))) < 20_000


def test_pygs_wrappers_keep_batches_updatable(data):
    loader = ThanosLoader(data, [3], batch_size=20)
    for wrapper in (PrefetchLoader, CachedLoader):
        for batch in wrapper(loader):
            loader.update(batch)
    assert loader.node_sampler.stats()["updates"] == 6


def test_it_drives_any_sampler(data):
    graph = Graph.from_edge_index(data.edge_index, N)
    weighted = WeightedSampler(graph, [2], torch.rand(E))
    for sampler in (UniformSampler(graph, [2]), BanditSampler(graph, [2]), FullSampler(graph, 1), weighted):
        loader = ThanosLoader(data, sampler.fanouts, batch_size=N, neighbor_sampler=sampler)
        batch = first(loader)
        assert loader.node_sampler is sampler
        torch.testing.assert_close(batch.edge_prob, sampler.probabilities()[batch.e_id])
        loader.update(batch)


def test_weight_attr_fixes_the_probabilities(data):
    data.weight = torch.rand(E) * (torch.arange(E) % 2)
    loader = ThanosLoader(data, [2], batch_size=N, weight_attr="weight")
    batch = first(loader)
    expected = WeightedSampler(loader.node_sampler.graph, [2], data.weight).probabilities()
    assert batch.weight.min() > 0
    torch.testing.assert_close(batch.edge_prob, expected[batch.e_id])
    (notice,) = warned(lambda: [loader.update(batch) for _ in range(2)])
    assert "weight_attr" in notice


def test_a_frozen_view_follows_the_policy_and_leaves_training_alone(data):
    def train(evaluations):
        torch.manual_seed(0)
        loader = ThanosLoader(data, [3], batch_size=20, shuffle=True)
        for _ in range(2):
            for batch in loader:
                loader.update(batch, torch.dropout(batch.x, 0.5, True))
            for _ in range(evaluations):
                view = ThanosLoader(
                    data, [3], batch_size=N, shuffle=True, neighbor_sampler=loader.node_sampler.frozen()
                )
                batch = first(view)
                torch.testing.assert_close(batch.edge_prob, loader.node_sampler.probabilities()[batch.e_id])
                with pytest.raises(RuntimeError, match="frozen"):
                    view.update(batch)
        return loader.node_sampler.log_weights()

    assert train(0).any() and torch.equal(train(0), train(2))


def test_workers_are_accepted_with_one_notice(data):
    options = {"num_workers": 2, "persistent_workers": True, "prefetch_factor": 4, "pin_memory": True, "timeout": 9}

    def run():
        loader = ThanosLoader(data, [3], batch_size=20, is_sorted=True, filter_per_worker=True, **options)
        with loader.enable_cpu_affinity():
            for _ in range(2):
                for batch in loader:
                    loader.update(batch)
        assert loader.node_sampler.stats()["updates"] == 6

    (notice,) = warned(run)
    assert "num_workers" in notice and "main process" in notice


def test_with_no_policy_given_it_holds_none_until_the_first_update(data, backend, device):
    def build(**options):
        return ThanosLoader(data.to(device), [3, 2], batch_size=20, lookahead=1, seed=0, backend=backend, **options)

    def held(loader):
        return sum(table.nbytes for table in loader.node_sampler._policy.weights)

    def edges(loader):
        return [batch.e_id.tolist() for batch in loader]

    loader, uniform, eager = build(), build(policy="uniform"), build(policy="thanos")
    sampler, view, found = loader.node_sampler, loader.node_sampler.frozen(), []
    assert warned(lambda: found.extend(edges(loader) for _ in range(3))) == []
    assert found == [edges(uniform) for _ in range(3)]
    assert sampler.stats() == eager.node_sampler.stats() and not sampler.log_weights().any()
    torch.testing.assert_close(view.probabilities(), uniform.node_sampler.probabilities())
    eager.node_sampler.load_state_dict(state := sampler.state_dict()), sampler.load_state_dict(state)
    assert held(loader) < 100 and held(eager) > 4 * E

    for each in (loader, eager):
        for batch in each:
            each.update(batch)
    assert held(loader) == held(eager) and sampler.stats()["updates"] == 3 and sampler.stats()["entropy_ratio"] < 1
    torch.testing.assert_close(view.log_weights(), eager.node_sampler.log_weights())
    resumed = build()
    resumed.node_sampler.load_state_dict(sampler.state_dict())
    assert edges(resumed) == edges(loader)


def test_a_static_draw_is_attached_to_the_policy_from_the_start(data):
    sampler = ThanosLoader(data, [3]).node_sampler
    sampler.sample([0], static=True)
    assert len(sampler._distribution.weights.log_weights) == E


@pytest.mark.parametrize("shape", [(N,), (N, 1)])
def test_update_refuses_to_learn_from_integer_ids(data, shape):
    data.x = torch.arange(N).view(shape)
    loader = ThanosLoader(data, [3], batch_size=20)
    with pytest.raises(TypeError, match=r"x holds integers.*give h"):
        loader.update(batch := first(loader))
    assert loader.node_sampler.stats()["updates"] == 0
    loader.update(batch, torch.nn.Embedding(N, 4)(batch.x))
    assert loader.node_sampler.log_weights().any()
    ThanosLoader(data, [3], policy="uniform").update(batch)


def test_a_second_epoch_without_update_warns_once_if_a_policy_was_asked_for(data):
    loader = ThanosLoader(data, [3], batch_size=20, policy="thanos")
    assert warned(lambda: (first(loader), list(loader))) == []
    (notice,) = warned(lambda: (list(loader), list(loader)))
    assert "loader.update(batch)" in notice
    for quiet in (ThanosLoader(data, [-1], policy="thanos"), ThanosLoader(data, neighbor_sampler=loader.node_sampler)):
        assert warned(lambda quiet=quiet: (list(quiet), list(quiet))) == []


@pytest.mark.parametrize(
    "options",
    [
        {"subgraph_type": "undirected"},
        {"subgraph_type": "induced", "disjoint": True},
        {"time_attr": "time"},
        {"input_time": torch.zeros(N)},
        {"temporal_strategy": "first"},
        {"policy": "greedy"},
        {"policy": "uniform", "eta": 0.1},
        {"policy": "bandit", "reward": "paper"},
        {"weight_attr": "edge_attr", "policy": "bandit"},
        {"weight_attr": "absent"},
        {"weight_attr": "edge_attr", "gamma": 0.1},
        {"neighbor_sampler": object()},
        {"num_neighbors": None},
        {"num_neighbors": [-2]},
        {"num_neighbors": {("a", "to", "b"): [3]}},
        {"input_nodes": [N]},
        {"input_nodes": [0.5]},
        {"input_nodes": ("paper", None)},
        {"input_nodes": torch.ones(N + 1, dtype=torch.bool)},
        {"input_id": [0]},
        {"num_workers": -1},
        {"gamma": 0},
        {"gama": 0.1},
    ],
    ids=lambda options: "-".join(options),
)
def test_what_it_cannot_honour_is_refused_by_name(data, options):
    with pytest.raises((TypeError, ValueError), match=".*".join(options)):
        ThanosLoader(data, **{"num_neighbors": [3]} | options)


def test_other_graphs_and_conflicts_are_refused(data):
    with pytest.raises(TypeError, match="a Data, a HeteroData or"):
        ThanosLoader(data.edge_index, [3])
    with pytest.raises(ValueError, match=r"data\.adj "):
        ThanosLoader(Data(x=data.x, adj=torch.eye(N).to_sparse()), [3])
    sampler = ThanosLoader(data, [3]).node_sampler
    with pytest.raises(ValueError, match=r"num_neighbors.*frozen\(\[-1\]\)"):
        ThanosLoader(data, [-1], neighbor_sampler=sampler)
    with pytest.raises(ValueError, match=r"neighbor_sampler.*eta"):
        ThanosLoader(data, [3], neighbor_sampler=sampler, eta=0.1)
    with pytest.raises(ValueError, match=r"neighbor_sampler.*policy, replace"):
        ThanosLoader(data, [3], neighbor_sampler=sampler, replace=True, policy="uniform")
    with pytest.raises(ValueError, match="edges of data, in order"):
        ThanosLoader(Data(x=data.x, edge_index=data.edge_index.flip(1)), [3], neighbor_sampler=sampler)
