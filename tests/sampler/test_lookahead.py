"""Several batches from one expansion: `sample_many`, the loader's `lookahead`, and what subclasses override."""

import copy
import io
import pickle
from dataclasses import replace
from itertools import islice

import pytest
import torch
from torch.utils._pytree import tree_map_only
from torch_geometric.data import Data

from tests.graphs import RATES, random_edges, shop
from tests.sampler.kinds import KINDS, build, same
from thanos_gnn.kernels.types import MAX_BATCHES
from thanos_gnn.sampler import ClusterSampler, Graph, ThanosSampler, UniformSampler
from thanos_gnn.sampler.loader import ThanosLinkLoader, ThanosLoader
from thanos_gnn.sampler.pyg.attributes import READ_AHEAD_ON_CPU

pytestmark = pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")
GRAPH = Graph.from_edge_index(random_edges(), 60)
SEEDS = [[9, 0, 9], [], torch.arange(60) % 7 == 0, [57]]


@pytest.fixture
def data():
    return Data(x=1 + torch.randn(60, 4, generator=torch.Generator().manual_seed(0)), edge_index=random_edges())


@pytest.mark.parametrize("kind", [*KINDS, "cluster"])
def test_many_are_what_sample_gives_in_turn(kind, backend, device):
    options = {"graph": GRAPH.to(device), "backend": backend, "seed": 0}
    together, in_turn = (
        ClusterSampler(num_parts=3, **options) if kind == "cluster" else build(kind, **options) for _ in "ab"
    )
    for batch, seeds in zip(together.sample_many(iter(SEEDS)), SEEDS, strict=True):
        assert same(batch, in_turn.sample(seeds))
    assert together.sample_many([]) == []
    assert together.state_dict()["calls"] == in_turn.state_dict()["calls"]


@pytest.mark.parametrize("sizes", [[3000], [3000, 2500, 1]])
def test_the_thread_count_changes_no_batch(sizes):
    graph, before, results = Graph.from_edge_index(random_edges(9000, 90_000), 9000), torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            results.append(build("thanos", graph).sample_many([range(size) for size in sizes]))
    finally:
        torch.set_num_threads(before)
    assert all(map(same, *results))


def test_batches_in_recycled_memory_are_never_overwritten():
    graph = Graph.from_edge_index(random_edges(9000, 90_000), 9000)
    sampler, seeds = UniformSampler(graph, [5, 5]), [range(2000)] * 2
    kept = [sampler.sample_many(seeds)[1].edge_index[0] for _ in range(3)]
    copies = [part.clone() for part in kept]
    for _ in range(3):
        sampler.sample_many(seeds)
    assert all(map(torch.equal, kept, copies)) and not torch.equal(kept[0][:999], kept[1][:999])


def test_a_bad_list_is_named_and_draws_nothing():
    sampler = build("thanos", GRAPH)
    for seeds, names in (
        ([[1], [60]], "got 60"),
        (torch.arange(3), "vector"),
        ([SEEDS[2]] * (MAX_BATCHES + 1), "at most"),
    ):
        with pytest.raises(ValueError, match=names):
            sampler.sample_many(seeds)
    assert sampler.state_dict()["calls"] == 0


def test_a_saved_batch_holds_none_of_the_others(backend, device):
    sampler = UniformSampler(GRAPH.to(device), backend=backend)
    batch, _ = sampler.sample_many([[1], torch.arange(2000) % 60])
    assert len(pickle.dumps(batch)) < len(pickle.dumps(sampler.graph)) + 8000
    file = io.BytesIO()
    torch.save(batch, file)
    assert same(torch.load(io.BytesIO(file.getvalue()), weights_only=False), batch)


@pytest.mark.parametrize("lookahead", [1, 2, 9])
@pytest.mark.parametrize(
    "order", [{"batch_size": 16}, {"batch_sampler": [[*range(i, 60)][:16] for i in range(0, 60, 16)]}]
)
def test_a_loader_draws_in_groups_and_each_batch_learns_with_its_own_probabilities(
    data, order, lookahead, backend, device
):
    data = data.to(device)
    loader = ThanosLoader(data, [3, 2], lookahead=lookahead, backend=backend, seed=0, **order)
    twin = ThanosSampler(GRAPH.to(device), [3, 2], eta=0.1, reward="normalized", backend=backend, seed=0)
    batches, seeds = iter(loader), iter(torch.arange(60).split(16))
    while group := list(islice(seeds, lookahead)):
        for drawn, ids in zip([twin.sample(ids) for ids in group], group, strict=True):
            batch = next(batches)
            assert torch.equal(batch.e_id, drawn.edge_ids) and torch.equal(batch.edge_prob, drawn.probs)
            assert torch.equal(batch.input_id.cpu(), ids) and torch.equal(batch.x, data.x[drawn.nodes])
            batch.edge_index.zero_(), batch.edge_prob.zero_(), batch.n_id.zero_()
            loader.update(batch), twin.update(drawn, data.x[drawn.nodes])
    assert next(batches, None) is None
    assert twin.log_weights().any() and torch.equal(loader.node_sampler.log_weights(), twin.log_weights())


def test_a_run_resumes_exactly_from_the_end_of_an_epoch(data):
    def epoch(loader):
        return [(batch.e_id.tolist(), loader.update(batch)) for batch in loader]

    whole, resumed = (ThanosLoader(data, [3], batch_size=8, shuffle=True, lookahead=3, seed=0) for _ in range(2))
    epoch(whole)
    resumed.node_sampler.load_state_dict(whole.node_sampler.state_dict())
    resumed.set_epoch(1)
    assert epoch(resumed) == epoch(whole)


@pytest.mark.parametrize("change", [torch.Tensor.zero_, torch.Tensor.requires_grad_, lambda x: x[:30].neg_()])
def test_a_change_to_the_features_reaches_the_batches_that_are_drawn_already(data, change, backend, device):
    data = data.to(device)
    batches = iter(ThanosLoader(data, [2], batch_size=9, lookahead=4, backend=backend))
    next(batches)
    change(data.x)
    batch = next(batches)
    assert torch.equal(batch.x, data.x[batch.n_id]) and batch.x.requires_grad == data.x.requires_grad


def test_a_change_to_labels_that_were_read_ahead_reaches_their_batches(data, backend, device):
    data.y = torch.arange(60)
    data = data.to(device)
    for batch in ThanosLoader(data, [2], batch_size=9, lookahead=4, policy="uniform", backend=backend):
        assert torch.equal(batch.y, data.y[batch.n_id])
        data.y[::2] += 1


def test_only_small_integer_attributes_are_read_for_a_whole_group(data, monkeypatch):
    from thanos_gnn.kernels import numba_ops

    data.y, data.tokens = torch.arange(60), torch.zeros(60, READ_AHEAD_ON_CPU // 64, dtype=torch.int64)
    gather, read = numba_ops.gather, []
    monkeypatch.setattr(numba_ops, "gather", lambda values, *rest: read.append(id(values)) or gather(values, *rest))
    batches = list(islice(ThanosLoader(data, [2], batch_size=9, lookahead=4), 4))
    assert [read.count(id(data[name])) for name in ("y", "tokens", "x")] == [1, 4, 4]
    assert all(torch.equal(batch.y, batch.n_id) for batch in batches)


def loader_of(kind, device, **options):
    """Its batches have three sizes, of which one is 0."""
    data, order = shop().to(device), {"batch_sampler": [[0, 1, 2], [3, 4, 5], [6, 7, 8], [], [9, 10], [11, 0]]}
    if kind == "nodes":
        plain = Data(x=torch.rand(60, 40, generator=torch.Generator().manual_seed(0)), edge_index=random_edges())
        return ThanosLoader(plain.to(device), [2, 2], seed=0, **order, **options)
    if kind in ("typed", "disjoint"):
        return ThanosLoader(data, [2, 2], "user", disjoint=kind == "disjoint", seed=0, **order, **options)
    if kind == "timed":
        options |= {"time_attr": "time", "edge_label_time": data[RATES].time, "neg_sampling": ("triplet", 2)}
    else:
        options |= {"edge_label": torch.arange(180).view(90, 2), "neg_sampling": ("binary", 1.5)}
    return ThanosLinkLoader(data, [2, 2], RATES, seed=0, **order, **options)


every_loader = pytest.mark.parametrize("kind", ["nodes", "typed", "disjoint", "links", "timed"])


def tensors_of(batch):
    return [value for store in batch.stores for value in store.values() if torch.is_tensor(value)]


@every_loader
def test_a_batch_is_the_same_in_a_group_whatever_befalls_the_others(kind, backend, device):
    together, alone = (loader_of(kind, device, lookahead=lookahead, backend=backend) for lookahead in (6, 1))
    weight, losses, expected = torch.ones((), device=device, requires_grad=True), [], list(alone)
    for number, (batch, twin) in enumerate(zip(together, expected, strict=True)):
        torch.testing.assert_close(batch.to_dict(), twin.to_dict(), rtol=0, atol=0)
        together.update(batch), alone.update(twin)
        for tensor in tensors_of(batch):
            if number % 2:
                tensor.fill_(7)
            else:
                losses.append((tensor * weight).sum())
    sum(losses).backward()  # it would raise if a tensor that it saved counted as changed
    found, wanted = (loader.dataset.sampler.log_weights() for loader in (together, alone))
    assert wanted.any() and torch.equal(found, wanted)


@every_loader
def test_a_saved_batch_of_a_loader_holds_nothing_of_its_group(kind, backend, device):
    loader, twin = (loader_of(kind, device, lookahead=6, backend=backend) for _ in "ab")
    batch = next(iter(loader))
    for saved in (copy.deepcopy(batch), pickle.loads(pickle.dumps(copy.copy(batch)))):
        origin = saved._origin
        held = [*tensors_of(saved), *vars(origin.batch).values(), origin.sources]
        held += [*(origin.order or {}).values(), *(origin.nodes or {}).values()]
        assert all(own.untyped_storage().nbytes() == own.nbytes for own in held if torch.is_tensor(own))
    twin.update(saved), loader.update(batch)
    assert torch.equal(twin.dataset.sampler.log_weights(), loader.dataset.sampler.log_weights())


@pytest.mark.filterwarnings("ignore:Cannot convert to bidirectional")
def test_every_batch_of_a_group_loses_the_attributes_of_edges_that_lose_their_ids():
    batches = loader_of("typed", "cpu", lookahead=6, subgraph_type="bidirectional")
    assert [set(batch[RATES]) & {"edge_index", "e_id", "time"} for batch in batches] == [{"edge_index"}] * 6


def test_a_batchs_values_are_a_dict_to_torch(data):
    batch, file = next(iter(ThanosLoader(data, [2], lookahead=4))), io.BytesIO()
    torch.save(batch.to_dict(), file)
    torch.testing.assert_close(torch.load(io.BytesIO(file.getvalue()), weights_only=True), batch.to_dict())
    assert tree_map_only(torch.Tensor, len, batch.to_dict())["x"] == batch.num_nodes


@pytest.mark.parametrize("kind", ["nodes", "typed"])
def test_a_reward_of_ones_own_sees_the_batch_as_it_was_drawn(kind):
    loader, stock = (loader_of(kind, "cpu", lookahead=6) for _ in "ab")
    sampler = loader.node_sampler
    sampler._reward = lambda batch, *rest: ThanosSampler._reward(
        sampler, replace(batch, sources=batch.edge_index[0]), *rest
    )
    for batch, twin in zip(loader, stock, strict=True):
        for store in batch.edge_stores:
            store.edge_index.zero_()
        loader.update(batch), stock.update(twin)
    assert sampler.log_weights().any()
    torch.testing.assert_close(sampler.log_weights(), stock.node_sampler.log_weights())


def test_the_default_follows_the_back_end_and_the_size_of_a_batch():
    graph = Graph.from_edge_index(random_edges(50_000, 500_000), 50_000)
    uniform, learning = UniformSampler(graph, [5, 5]), ThanosSampler(graph, [5, 5])
    assert [uniform.default_lookahead(size) for size in (1, 1000, 10**6)] == [16, 16, 1]
    assert [learning.default_lookahead(size) for size in (1, 1000, 10**6)] == [16, 2, 1]
    assert learning.frozen().default_lookahead(1000) == 16
    assert UniformSampler(graph, [200, 1], replace=True).default_lookahead(100) == 1  # 200 lanes for each node
    for slow in ({"backend": "torch"}, {"fused": False}):
        assert ThanosSampler(graph, **slow).default_lookahead(1) == 1
    assert ThanosLoader(Data(edge_index=graph.edge_index(), num_nodes=50_000), [5, 5], batch_size=1000).lookahead == 2


@pytest.mark.parametrize("lookahead", [0, 1.5, True, MAX_BATCHES + 1])
def test_a_bad_lookahead_is_named(data, lookahead):
    with pytest.raises((TypeError, ValueError), match="lookahead"):
        ThanosLoader(data, [2], lookahead=lookahead)


@pytest.mark.parametrize("name", ["_scale", "_reward"])
def test_the_loader_calls_whatever_a_samplers_subclass_overrides(data, name):
    calls = []

    def override(self, *args, **options):
        calls.append(args)
        return getattr(ThanosSampler, name)(self, *args, **options)

    sampler = type("Mine", (ThanosSampler,), {name: override})(GRAPH, [3])
    loader = ThanosLoader(data, batch_size=20, neighbor_sampler=sampler, lookahead=3)
    for batch in loader:
        loader.update(batch)
    assert len(calls) == 3
    assert name != "_reward" or calls[-1][2].tolist() == [1] * batch.num_edges


def test_a_subclasss_collate_fn_gets_every_batch(data):
    class Mine(ThanosLoader):
        def collate_fn(self, index):
            return index, super().collate_fn(index).batch_size

    assert list(Mine(data, [2], range(3), batch_size=2, lookahead=2)) == [([0, 1], 2), ([2], 1)]


def test_a_useless_step_size_is_reported_by_the_next_draw():
    sampler = ThanosSampler(GRAPH, [3], eta=1e-9)
    batch = sampler.sample(range(30))
    sampler.update_rewards(batch, torch.ones_like(batch.probs))
    with pytest.warns(UserWarning, match="too small") as caught:
        sampler.sample([0])
    assert caught[0].filename == __file__


@pytest.mark.parametrize("kind", [list, torch.tensor])
def test_a_batch_sampler_may_fill_the_same_list_again(data, kind):
    def batches():
        index = kind([0])
        for index[0] in range(3):
            yield index

    loader = ThanosLoader(data, [2], batch_sampler=batches(), lookahead=3)
    assert [batch.input_id.item() for batch in loader] == [0, 1, 2]
    assert ThanosLoader(data, [2], batch_sampler=[[0], [1]]).lookahead == 1


def test_inference_mode_reaches_neither_a_later_batch_nor_the_policy(data, backend, device):
    with torch.inference_mode():
        loader = ThanosLoader(data.to(device), [2], batch_size=20, lookahead=3, backend=backend)
        batches = iter(loader)
        next(batches)
    batch = next(batches)
    assert not any(value.is_inference() for _, value in batch if isinstance(value, torch.Tensor))
    loader.update(batch)
    assert loader.node_sampler.log_weights().any() and len(list(loader)) == 3


def test_a_subclass_of_data_has_its_setters_called(data):
    class Halved(Data):
        def __setitem__(self, key, value):
            super().__setitem__(key, value / 2 if key == "x" else value)

    batch = next(iter(ThanosLoader(Halved(x=data.x, edge_index=data.edge_index), [2])))
    assert torch.equal(batch.x, data.x[batch.n_id] / 2)


@pytest.mark.parametrize("view", [torch.Tensor.detach, lambda table: table.data], ids=["detach", "data"])
def test_features_that_a_fused_optimiser_trains_are_never_stale(view, backend, device):
    """It changes them with no sign to torch's version counter."""
    table = torch.nn.Parameter(torch.rand(60, 4, device=device))
    data, optimizer = Data(view(table), random_edges().to(device)), torch.optim.Adam([table], 0.1, fused=True)
    for batch in ThanosLoader(data, [2], batch_size=9, lookahead=4, policy="uniform", backend=backend):
        assert torch.equal(batch.x, table[batch.n_id])
        table.grad = torch.ones_like(table)
        optimizer.step()


@pytest.mark.parametrize("name", ["y", "input_id"])
def test_a_batchs_tensor_cannot_grow_over_the_next_batchs(data, name):
    data.y = torch.arange(60)
    first, second, *_ = ThanosLoader(data, [2], batch_size=9, lookahead=4, policy="uniform")
    before = second[name].clone()
    with pytest.raises(RuntimeError, match="not resizable"):
        torch.cat([first[name].clone()] * 2, out=first[name])
    assert torch.equal(second[name], before)
