"""`ThanosLoader` on typed graphs, in time, and with PyG's other options. `test_against_pyg.py` has the forced draws."""

import pickle
import warnings
from itertools import product

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.loader.utils import filter_data
from torch_geometric.nn import GraphSAGE, HeteroConv, SAGEConv, to_hetero
from torch_geometric.sampler import HeteroSamplerOutput, NumNeighbors, SamplerOutput
from torch_geometric.testing import MyFeatureStore, MyGraphStore
from torch_geometric.utils import trim_to_layer

from tests.graphs import BLOCKS, EPOCH, FOLLOWS, RATED_BY, RATES, TAGS, random_edges, shop
from thanos_gnn.kernels import reference
from thanos_gnn.sampler.loader import ThanosLoader
from thanos_gnn.sampler.pyg.splitting import CACHED_EDGES

pytestmark = pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")


@pytest.fixture
def plain():
    return Data(x=1 + torch.randn(60, 4, generator=torch.Generator().manual_seed(0)), edge_index=random_edges())


def first(loader):
    return next(iter(loader))


def by_type(loader, values):
    return {key: values[own.start : own.stop] for key, own in loader.node_sampler.graph.edges_by_type.items()}


@pytest.mark.parametrize("timed", [False, True])
def test_a_typed_batch_is_a_part_of_its_graph(timed, backend, device):
    data, seeds = shop().to(device), torch.tensor([7, 2, 7, 0, 11], device=device)
    options = {"time_attr": "time", "input_time": EPOCH + torch.arange(5) + 3} if timed else {}
    loader = ThanosLoader(data, [2, 3], ("user", seeds), batch_size=3, lookahead=2, backend=backend, **options)
    for batch, ids in zip(loader, seeds.split(3), strict=True):
        assert torch.equal(batch["user"].n_id[: len(ids)], ids) and batch["user"].batch_size == len(ids)
        assert batch["store"].x.shape == (0, 4) and batch[BLOCKS].edge_index.shape == (2, 0)
        assert batch["tag"].num_nodes == len(batch["tag"].n_id) > 0 and batch.validate()
        for key, store in batch.edge_items():
            ends = [batch[end].n_id[local] for end, local in zip(key[::2], store.edge_index, strict=True)]
            assert torch.equal(torch.stack(ends), data[key].edge_index[:, store.e_id])
            assert store.edge_index.is_contiguous() and sum(store.num_sampled_edges) == len(store.edge_prob)
            if timed and "time" in store:
                assert (store.time <= batch["user"].seed_time[batch[key[2]].batch[store.edge_index[1]]]).all()
        loader.update(batch)
    learned = by_type(loader, loader.node_sampler.log_weights())
    assert learned[RATED_BY].any() and learned[FOLLOWS].any() and not learned[TAGS].any()


def test_large_typed_batches_are_parts_of_their_graph(backend, device):
    """A GPU sorts a hop in several tiles, and a CPU takes such batches one at a time."""
    data, generator = HeteroData(), torch.Generator().manual_seed(0)
    for source, target in product("ab", repeat=2):
        data[source].num_nodes = 3000
        data[source, "to", target].edge_index = torch.randint(3000, (2, 20_000), generator=generator)
    size = 700 if device.type == "cuda" else 1400
    options = {"batch_size": size, "lookahead": 2, "policy": "uniform", "backend": backend}
    for batch in ThanosLoader(
        data.to(device), [2] if device.type == "cuda" else [6, 6], ("b", range(2 * size)), **options
    ):
        assert torch.equal(batch["b"].n_id[:size], batch["b"].input_id)
        assert batch.num_edges > (2048 if device.type == "cuda" else CACHED_EDGES // 2)
        for key, store in batch.edge_items():
            ends = [batch[end].n_id[local] for end, local in zip(key[::2], store.edge_index, strict=True)]
            assert torch.equal(torch.stack(ends), data[key].edge_index[:, store.e_id])
            assert sum(store.num_sampled_edges) == store.num_edges


def test_each_edge_type_learns_from_its_own_sources_messages():
    loader = ThanosLoader(shop(), [2], ("user", [5]), eta=0.1, reward="paper", seed=0)
    batch = first(loader)
    weights = {FOLLOWS: torch.tensor([0.5, 2.0])}
    loader.update(pickle.loads(pickle.dumps(batch)), batch.x_dict, weights)
    learned = by_type(loader, loader.node_sampler.log_weights())
    for key in (FOLLOWS, RATED_BY):
        store = batch[key]
        messages = batch[key[0]].x[store.edge_index[0]] * weights.get(key, torch.ones(2))[:, None]
        steps = 0.1 * torch.from_numpy(reference.thanos_reward(messages)).float() / store.edge_prob
        assert steps.any()
        torch.testing.assert_close(learned[key], torch.zeros_like(learned[key]).index_add(0, store.e_id, steps))


def test_rewards_by_type_move_the_draws():
    loader = ThanosLoader(shop(), [1, 1], "user", batch_size=12, seed=0)
    for _ in range(60):
        batch = first(loader)
        loader.update_rewards(batch, {RATED_BY: (batch[RATED_BY].e_id % 2 == 0).float()})
    probs = by_type(loader, loader.node_sampler.probabilities())
    assert probs[RATED_BY][::2].mean() > 2 * probs[RATED_BY][1::2].mean()
    assert not by_type(loader, loader.node_sampler.log_weights())[FOLLOWS].any()


def test_to_hetero_and_trim_to_layer():
    data = shop()
    del data["store"], data["tag"], data[TAGS]
    model = to_hetero(GraphSAGE((-1, -1), 8, 2, 3), data.metadata()).eval()
    batch = first(ThanosLoader(data, [-1, -1], "user", batch_size=4))
    exact = model(data.x_dict, data.edge_index_dict)["user"]
    torch.testing.assert_close(model(batch.x_dict, batch.edge_index_dict)["user"][:4], exact[:4])

    layers = [HeteroConv({key: SAGEConv((-1, -1), 8) for key in data.edge_types}) for _ in range(2)]
    batch = first(ThanosLoader(data, [2, 2], "user", batch_size=2, seed=0))
    x, edges, whole = batch.x_dict, batch.edge_index_dict, batch.x_dict
    for depth, layer in enumerate(layers):
        x, edges, _ = trim_to_layer(depth, batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict, x, edges)
        x, whole = layer(x, edges), layer(whole, batch.edge_index_dict)
    assert len(x["user"]) < len(whole["user"])
    torch.testing.assert_close(x["user"][:2], whole["user"][:2])


def test_num_neighbors_in_all_of_pygs_forms(plain):
    loader = ThanosLoader(plain, NumNeighbors([2, 2]), [0])
    assert first(loader).num_sampled_edges[0] == 2
    loader.node_sampler.num_neighbors = [4]
    assert first(loader).num_sampled_edges == [4]
    batch = first(ThanosLoader(shop(), NumNeighbors({FOLLOWS: [3]}, default=[1]), ("user", [5])))
    assert (batch[FOLLOWS].num_edges, batch[RATED_BY].num_edges) == (3, 1)


def test_weights_by_type():
    data = shop()
    data[FOLLOWS].weight = torch.arange(60) % 2
    batch = first(ThanosLoader(data, [2], "user", batch_size=12, weight_attr="weight", seed=0))
    assert batch[FOLLOWS].weight.all() and (batch[RATED_BY].e_id % 2 == 0).any()
    degrees = data[RATED_BY].edge_index[1].bincount()[batch[RATED_BY].edge_index[1]]
    torch.testing.assert_close(batch[RATED_BY].edge_prob, (2 / degrees).clamp(max=1))


@pytest.mark.parametrize(
    "options",
    [{"policy": "uniform"}, {"replace": True}, {"temporal_strategy": "last", "time_attr": "time"}],
    ids=lambda options: next(iter(options)),
)
def test_a_fixed_law_needs_no_update_and_takes_one_in_silence(plain, options):
    plain.time, plain.num_nodes, plain.x = torch.arange(60), 60, None
    loader = ThanosLoader(plain, [2], batch_size=30, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        list(loader), list(loader), loader.update(first(loader))
    assert not loader.node_sampler.learns


@pytest.mark.parametrize("kind", ["bidirectional", "induced"])
@pytest.mark.parametrize("typed", [False, True])
def test_added_edges_have_no_probability_and_teach_nothing(kind, typed, plain, backend, device):
    data = (shop() if typed else plain).coalesce().to(device)
    options = {"input_nodes": ("user", [5, 6]) if typed else [0, 9], "batch_size": 2, "seed": 0, "backend": backend}
    loader, twin = ThanosLoader(data, [2, 1], subgraph_type=kind, **options), ThanosLoader(data, [2, 1], **options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Cannot convert to bidirectional")
        batch, drawn = first(loader), first(twin)
    for store, own in zip(batch.edge_stores, drawn.edge_stores, strict=True):
        added = store.edge_prob.isnan()
        assert (store.edge_scale[added] == 1).all() and "num_sampled_edges" not in store
        columns = [[*s.edge_index.tolist(), s.edge_prob.tolist(), s.edge_scale.tolist()] for s in (store, own)]
        found, expected = (sorted(edge for edge in zip(*each, strict=True) if edge[2] <= 1) for each in columns)
        assert found == expected
    assert any(store.edge_prob.isnan().any() for store in batch.edge_stores)
    for each, given in ((loader, batch), (twin, drawn)):
        rewards = {store._key: store.edge_index.sum(0) / 9 for store in given.edge_stores}
        each.update_rewards(given, rewards if typed else rewards[None])
    assert twin.node_sampler.log_weights().any()
    assert torch.equal(loader.node_sampler.log_weights(), twin.node_sampler.log_weights())


@pytest.mark.parametrize("typed", [False, True])
def test_filter_fn_and_transform_sampler_output_get_pygs_output(typed, plain):
    seen = []

    class Mine(ThanosLoader):
        def filter_fn(self, out):
            seen.append("filter")
            return super().filter_fn(out)

    def look(out):
        seen.append(type(out))
        return out

    data, options = (
        shop() if typed else plain,
        {"input_nodes": "user" if typed else range(12), "batch_size": 6, "seed": 0},
    )
    mine, stock = Mine(data, [2], transform_sampler_output=look, **options), ThanosLoader(data, [2], **options)
    for batch, expected in zip(mine, stock, strict=True):
        torch.testing.assert_close(batch.to_dict(), expected.to_dict())
        mine.update(batch), stock.update(expected)
    assert seen == ["filter", HeteroSamplerOutput if typed else SamplerOutput] * 2
    assert torch.equal(mine.node_sampler.log_weights(), stock.node_sampler.log_weights())


def test_edges_that_transform_sampler_output_replaces_lose_their_probabilities(plain):
    def drop_one(out):
        return SamplerOutput(out.node, out.row[1:], out.col[1:], out.edge[1:], metadata=out.metadata)

    plain.edge_attr = torch.arange(500)
    loader = ThanosLoader(plain, [3], [0], transform_sampler_output=drop_one, seed=0)
    batch = first(loader)
    assert batch.num_edges == 2 and torch.equal(batch.edge_attr, batch.e_id) and "edge_prob" not in batch
    loader.update(batch)
    assert loader.node_sampler.log_weights().any()


def test_the_batch_vector_of_several_graphs_is_sliced_unless_seeds_are_disjoint(plain):
    data = Batch.from_data_list([plain, plain])
    batch = first(ThanosLoader(data, [2], [60, 0], batch_size=2))
    assert torch.equal(batch.batch, batch.n_id // 60)
    batch = first(ThanosLoader(data, [2], [60, 0], batch_size=2, disjoint=True))
    assert torch.equal(batch.batch, 1 - batch.n_id // 60)


def test_masks_of_integers():
    data, mask = Data(x=torch.randn(5, 2), edge_index=torch.tensor([[0], [1]])), torch.tensor([0, 1, 1, 0, 1])
    assert first(ThanosLoader(data, [0], mask.byte(), batch_size=5)).input_id.tolist() == [1, 2, 4]
    loader = ThanosLoader(data, [0], batch_size=5)
    for use in (lambda seeds: ThanosLoader(data, [0], seeds), loader.node_sampler.sample):
        with pytest.raises(ValueError, match=r"look like a mask.*\.bool\(\)"):
            use(mask)
    assert loader.node_sampler.sample(mask.byte()).nodes.tolist() == [1, 2, 4]
    assert loader.node_sampler.sample(4 * mask.byte()).nodes.tolist() == [0, 4, 4, 0, 4]


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc])
def test_compressed_sparse_features(plain, layout):
    dense = plain.x * (plain.x > 1)
    plain.x = dense.to_sparse(layout=layout)
    loader = ThanosLoader(plain, [3], batch_size=9)
    batch = first(loader)
    assert batch.x.layout == torch.sparse_csr and torch.equal(batch.x.to_dense(), dense[batch.n_id])
    loader.update(batch)
    assert loader.node_sampler.log_weights().any()


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_edge_attr_beside_an_adj_t_that_merged_repeated_edges(plain, layout):
    plain.edge_attr, plain.edge_weight = plain.edge_index.T.clone(), torch.rand(500)
    data = T.ToSparseTensor(remove_edge_index=False, layout=layout)(plain)
    assert data.adj_t._nnz() < 500
    batch = first(ThanosLoader(data, [-1], batch_size=60))
    assert torch.equal(batch.edge_attr.T, batch.n_id[batch.edge_index]) and batch.num_edges == 500
    torch.testing.assert_close(batch.adj_t @ batch.x, data.adj_t @ data.x)
    with pytest.raises(ValueError, match=r"edge_attr is for 500 edges.*remove_edge_index=False"):
        ThanosLoader(T.ToSparseTensor(layout=layout)(plain), [3])


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_trim_to_layer_takes_the_edge_index_beside_a_torch_sparse_adj_t(plain, layout):
    """The manual says that PyG can neither trim such a matrix nor put one in a batch."""
    data, model = T.ToSparseTensor(remove_edge_index=False, layout=layout)(plain.coalesce()), GraphSAGE(4, 8, 2)
    batch = first(ThanosLoader(data, [3, 2], batch_size=7, seed=0))
    hops = {"num_sampled_nodes_per_hop": batch.num_sampled_nodes, "num_sampled_edges_per_hop": batch.num_sampled_edges}
    torch.testing.assert_close(model(batch.x, batch.edge_index, **hops)[:7], model(batch.x, batch.adj_t)[:7])
    with pytest.raises(RuntimeError):
        trim_to_layer(1, *hops.values(), batch.x, batch.adj_t)
    with pytest.raises(TypeError, match="not callable"):
        filter_data(data, batch.n_id, *batch.edge_index, batch.e_id)


@pytest.mark.parametrize("typed", [False, True])
def test_a_feature_store_on_the_host_is_asked_with_ids_on_the_host(plain, typed, device):
    class OnHost(MyFeatureStore):
        def _get_tensor(self, attr):
            x = self.store[self.key(attr)][1]
            return x if attr.index is None else x.index_select(0, attr.index)

    features, edges, key = OnHost(), MyGraphStore(), FOLLOWS if typed else None
    features.put_tensor(plain.x, group_name=key and "user", attr_name="x", index=None)
    edges.put_edge_index(tuple(plain.edge_index.to(device)), edge_type=key, layout="coo", size=(60, 60))
    loader = ThanosLoader((features, edges), [3], key and "user", batch_size=9)
    batch = first(loader)
    nodes = batch["user"] if typed else batch
    assert nodes.n_id.device.type == device.type and torch.equal(nodes.x, plain.x[nodes.n_id.cpu()])
    loader.update(batch)
    assert loader.node_sampler.log_weights().any()


@pytest.mark.parametrize("untimed", [RATES, RATED_BY])
def test_a_reverse_type_that_would_show_the_future_is_refused(untimed):
    data = shop()
    del data[untimed].time
    with pytest.raises(ValueError, match=rf"'{untimed[1]}'.* has no 'time' but its reverse.*same times"):
        ThanosLoader(data, [2], "user", torch.full((12,), EPOCH), time_attr="time")


def test_typed_sparse_matrices():
    data = shop().coalesce()
    sparse = T.ToSparseTensor(layout=torch.sparse_csr)(data)
    batch = first(ThanosLoader(sparse, [-1], "user", batch_size=12))
    matrix = sparse[RATED_BY].adj_t
    torch.testing.assert_close(batch[RATED_BY].adj_t @ batch["item"].x, matrix @ data["item"].x)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"input_nodes": None}, "input_nodes.*the types are"),
        ({"input_nodes": "users"}, "input_nodes.*'users'"),
        ({"input_nodes": ("item", [9])}, r"input_nodes.*\[0, 9\)"),
        ({"time_attr": "time"}, "input_time must give"),
        ({"time_attr": "time", "input_time": torch.zeros(12)}, "input_time must hold integers"),
        ({"time_attr": "time", "input_time": [1]}, r"input_time must have shape \[12\]"),
        ({"time_attr": "when"}, "time_attr.*neither"),
        ({"time_attr": "time", "input_time": range(12), "subgraph_type": "induced"}, "induced.*time_attr"),
        ({"num_neighbors": {RATES: [2]}}, "num_neighbors.*lacks"),
        ({"weight_attr": "x"}, "weight_attr.*edges"),
    ],
)
def test_bad_options_are_named(options, names):
    with pytest.raises((TypeError, ValueError), match=names):
        ThanosLoader(shop(), **{"num_neighbors": [2], "input_nodes": "user"} | options)


def test_bad_messages_are_named_and_change_nothing():
    loader = ThanosLoader(shop(), [2], "user")
    batch = first(loader)
    for arguments, names in (
        ((batch["user"].x,), "h must be a dict"),
        (({"usr": batch["user"].x},), "'usr', which is none of the types"),
        (({"user": batch["user"].x[1:]},), r"h\['user'\] must have a row for each"),
        ((None, {FOLLOWS: torch.ones(99)}), r"edge_weight\[.*follows"),
    ):
        with pytest.raises((TypeError, ValueError), match=names):
            loader.update(batch, *arguments)
    batch["item"].x = batch["item"].n_id
    with pytest.raises(TypeError, match=r"the x of 'item' holds integers.*give h"):
        loader.update(batch)
    assert loader.node_sampler.stats()["updates"] == 0


def test_a_given_sampler_brings_its_modes_and_needs_the_same_edges():
    data, times = shop(), {"input_nodes": "user", "input_time": torch.full((12,), EPOCH + 4)}
    view = ThanosLoader(data, [2], time_attr="time", temporal_strategy="last", **times).node_sampler.frozen([1])
    batch = first(ThanosLoader(data, neighbor_sampler=view, time_attr="time", disjoint=True, **times))
    assert batch[RATED_BY].edge_prob.tolist() == [1]
    data[FOLLOWS].edge_index = data[FOLLOWS].edge_index.flip(1)
    with pytest.raises(ValueError, match="edges of data, in order"):
        ThanosLoader(data, neighbor_sampler=view, **times)
