"""What programs ask of a PyG loader's sampler and inputs. `test_against_pyg.py` compares the values with PyG's own."""

import copy

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NodeLoader
from torch_geometric.sampler import EdgeSamplerInput, NodeSamplerInput, NumNeighbors

from tests.graphs import EPOCH, RATES, random_edges, shop
from thanos_gnn.sampler.loader import PygSampler, ThanosLinkLoader, ThanosLoader

pytestmark = [
    pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning"),
    pytest.mark.filterwarnings("ignore:Cannot convert to bidirectional"),
]
plain_and_typed = pytest.mark.parametrize("typed", [False, True], ids=["plain", "typed"])


def graph(typed):
    x = 1 + torch.randn(60, 4, generator=torch.Generator().manual_seed(0))
    return shop() if typed else Data(x=x, edge_index=random_edges())


def first(loader):
    return next(iter(loader))


def edges(batch):
    return [(store.edge_index.tolist(), store.e_id.tolist()) for store in batch.edge_stores]


@plain_and_typed
@pytest.mark.parametrize("way", ["loader", "transform", "pygs"])
def test_keep_orig_edges_keeps_the_drawn_edges_and_their_counts(typed, way, device):
    data, inputs = graph(typed).to(device), {"input_nodes": "user" if typed else None, "batch_size": 5}
    drawn = first(ThanosLoader(data, [2, 2], seed=0, **inputs))
    sampler = PygSampler(data, [2, 2], "bidirectional", seed=0)
    hook = {"transform_sampler_output": lambda out: out} if way == "transform" else {}
    if way == "pygs":
        loader = NodeLoader(data, sampler, **inputs)
    else:
        loader = ThanosLoader(data, neighbor_sampler=sampler, **inputs, **hook)
    loader.node_sampler.keep_orig_edges = True
    batch = first(loader)
    assert batch.num_edges > drawn.num_edges
    for store, own in zip(batch.edge_stores, drawn.edge_stores, strict=True):
        assert torch.equal(store._orig_edge_index, own.edge_index) and store.num_sampled_edges == own.num_sampled_edges
    assert [own.num_sampled_nodes for own in batch.node_stores] == [own.num_sampled_nodes for own in drawn.node_stores]
    sampler.update(batch)
    assert sampler.sampler.log_weights().any()
    loader.node_sampler.keep_orig_edges = False
    assert not any(hasattr(store, "_orig_edge_index") for store in first(loader).edge_stores)


@plain_and_typed
def test_a_batch_of_nodes_can_be_made_step_by_step_as_pygs_collate_fn_does(typed, device):
    nodes = torch.tensor([7, 2, 5, 0])
    whole, stepped = (
        ThanosLoader(graph(typed).to(device), [2, 2], ("user", nodes) if typed else nodes, seed=0) for _ in range(2)
    )
    inputs = stepped.input_data[[2, 0]]
    assert isinstance(inputs, NodeSamplerInput) and (inputs.node.tolist(), inputs.input_id.tolist()) == ([5, 7], [2, 0])
    batch, expected = stepped.filter_fn(stepped.node_sampler.sample_from_nodes(inputs)), whole([2, 0])
    assert edges(batch) == edges(expected)
    stepped.update(batch), whole.update(expected)
    assert whole.node_sampler.log_weights().any()
    assert torch.equal(stepped.node_sampler.log_weights(), whole.node_sampler.log_weights())


@plain_and_typed
@pytest.mark.parametrize("exclude", ["auto", None])
def test_a_batch_of_links_that_is_made_step_by_step_hides_what_its_loader_does(typed, exclude):
    options = {"edge_label_index": RATES if typed else None, "neg_sampling": "binary", "exclude": exclude, "seed": 0}
    whole, stepped = (ThanosLinkLoader(graph(typed), [-1], **options) for _ in range(2))
    inputs = stepped.input_data[torch.tensor([3, 1])]
    assert isinstance(inputs, EdgeSamplerInput)
    batch = stepped.filter_fn(stepped.link_sampler.sample_from_edges(inputs, neg_sampling=stepped.neg_sampling))
    assert edges(batch) == edges(whole([3, 1]))
    assert (3 in (batch[RATES] if typed else batch).e_id) == (exclude is None)


def test_pygs_own_inputs_are_sampled_and_others_refused():
    data = graph(typed=False)
    sampler, link = ThanosLoader(data, [-1]).node_sampler, data.edge_index[:, :1]
    out = sampler.sample_from_nodes(NodeSamplerInput(None, link[1]))
    assert sorted(out.edge.tolist()) == (data.edge_index[1] == link[1]).nonzero().flatten().tolist()
    assert 0 in out.edge and 0 not in sampler.sample_from_edges(EdgeSamplerInput(None, *link)).edge
    with pytest.raises(TypeError, match=r"NodeSamplerInput.*got Tensor"):
        sampler.sample_from_nodes(link[1])


def test_the_sampler_describes_its_graph_and_hops():
    plain, data = ThanosLoader(graph(typed=False), [3, 2]).node_sampler, shop()
    assert (plain.is_hetero, plain.is_temporal, plain.num_nodes) == (False, False, 60)
    assert plain.num_neighbors.num_hops == 2 and plain.num_neighbors.values == plain.num_neighbors.get_values() == [
        3,
        2,
    ]
    hops, times = NumNeighbors({RATES: [1, 0, 1]}, default=[2, 2, 2]), torch.full((12,), EPOCH)
    for typed in (ThanosLoader(data, hops, "user", times, time_attr="time").node_sampler, PygSampler(data, hops)):
        assert typed.is_hetero and typed.is_temporal != isinstance(typed, PygSampler)
        assert (typed.node_types, typed.edge_types) == data.metadata()
        assert typed.num_nodes == {key: store.num_nodes for key, store in data.node_items()}
        assert typed.num_neighbors.num_hops == 3
        assert typed.num_neighbors.get_values(data.edge_types) == hops.get_values(data.edge_types)


def test_fanouts_are_a_plain_list_that_takes_changes_under_either_name(tmp_path):
    loader = ThanosLoader(graph(typed=False), [3, 2], batch_size=60)
    sampler = loader.node_sampler
    sampler.fanouts[0] = 4
    sampler.num_neighbors[1] = 5
    sampler.num_neighbors.append(6)
    sampler.num_neighbors.values.append(7)
    copy.copy(sampler.num_neighbors).clear()
    assert sampler.num_neighbors == [4, 5, 6, 7] and len(next(iter(loader)).num_sampled_edges) == 4
    torch.save({"fanouts": sampler.fanouts}, tmp_path / "settings.pt")
    assert torch.load(tmp_path / "settings.pt", weights_only=True) == {"fanouts": [4, 5, 6, 7]}
