"""The loaders on a graph with types and times that is mapped, or partitioned between two gloo ranks."""

import pickle
import sys
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch_geometric.data import Data, HeteroData

from tests.graphs import FOLLOWS, RATED_BY, RATES, random_edges, shop
from tests.launch import torchrun
from thanos_gnn.sampler import Features, Graph, UniformSampler
from thanos_gnn.sampler.loader import ThanosLinkLoader, ThanosLoader
from thanos_gnn.sampler.pyg.stores import graph_of

pytestmark = pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")
PLAIN = Data(x=torch.arange(240.0).view(60, 4).sin(), edge_index=random_edges(), cost=torch.arange(1.0, 501))
SHOP = shop()
GRAPHS = {"plain": (PLAIN, None), "typed": (SHOP, None), "timed": (SHOP, "time")}
CASES = {
    "links": ("plain", ThanosLinkLoader, {"edge_label_index": PLAIN.edge_index[:, :23], "neg_sampling": "binary"}),
    "weights": ("plain", ThanosLoader, {"input_nodes": range(17), "weight_attr": "cost", "policy": "uniform"}),
    "typed nodes": ("typed", ThanosLoader, {"input_nodes": "user", "replace": True}),
    "typed links": (
        "typed",
        ThanosLinkLoader,
        {"edge_label_index": (FOLLOWS, SHOP[FOLLOWS].edge_index[:, :25]), "neg_sampling": ("binary", 1.5)},
    ),
    "timed nodes": ("timed", ThanosLoader, {"input_nodes": "item", "input_time": SHOP[RATES].time[:9]}),
    "timed links": (
        "timed",
        ThanosLinkLoader,
        {"edge_label_index": RATES, "edge_label_time": SHOP[RATES].time, "neg_sampling": ("triplet", 2)},
    ),
}
"""Shared between two ranks, 23 links end in batches of unequal sizes, and 25 in unequally many."""


def around(graph, data):
    """`data`, with its edges and features in the store of `graph`."""
    held = data.clone()
    for store in held.node_stores:
        store.num_nodes = store.num_nodes
        if "x" in store:
            store.x = Features(store.x, "cpu", graph=graph, node_type=store._key)
    for store in held.edge_stores:
        store.edge_index = graph
    return held


def batches(case, graph=None, group=None):
    """Two epochs with updates, from the store of `graph` or else from memory."""
    name, kind, options = CASES[case]
    data, time_attr = GRAPHS[name]
    options = options | {"batch_size": 4, "lookahead": 3, "shuffle": True, "seed": 0, "process_group": group}
    if graph is None:
        loader = kind(data, [3, 2], time_attr=time_attr, **options)
    else:
        loader = kind(around(graph, data), [3, 2], **options)
    found = []
    for _ in range(2):
        for batch in loader:
            loader.update(batch)
            found.append([{key: value for key, value in store.items() if key != "num_nodes"} for store in batch.stores])
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for name, (data, time_attr) in GRAPHS.items():
        graph_of(data, time_attr).save(folder / name)
    return folder


def main(folder):
    warnings.simplefilter("ignore")
    dist.init_process_group("gloo")
    group, found = dist.group.WORLD, {}
    for case, (name, _, _) in CASES.items():
        found[case] = batches(case, Graph.open(folder / name, group), group), batches(case, None, group)
    (folder / f"{group.rank()}.pickle").write_bytes(pickle.dumps(found))
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(folder):
    torchrun("-m", __name__, folder)
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(2)]


@pytest.mark.parametrize("case", CASES)
def test_a_mapped_graph_gives_the_batches_of_one_in_memory(folder, case):
    torch.testing.assert_close(batches(case, Graph.open(folder / CASES[case][0])), batches(case), rtol=0, atol=0)


@pytest.mark.parametrize("case", CASES)
def test_a_partitioned_graph_gives_the_batches_of_one_in_memory(ranks, case):
    for rank in ranks:
        assert len(rank[case][0]) >= 4
        torch.testing.assert_close(*rank[case], rtol=0, atol=0)


def test_data_that_does_not_fit_its_graph_is_refused():
    graph = graph_of(SHOP)
    mixed, fewer, uncounted = (around(graph, SHOP) for _ in range(3))
    mixed[RATES].edge_index = SHOP[RATES].edge_index
    del fewer[RATED_BY], uncounted["user"].num_nodes
    plain = HeteroData({"user": {"num_nodes": 60}, FOLLOWS: {"edge_index": graph_of(PLAIN)}})
    for data, cause in ((mixed, "of each of"), (fewer, "of each of"), (uncounted, "num_nodes="), (plain, "of a Data")):
        with pytest.raises(ValueError, match=cause):
            ThanosLoader(data, [2], "user")
    with pytest.raises(ValueError, match="brings its own times"):
        ThanosLoader(around(graph, SHOP), [2], "user", time_attr="time")


@pytest.mark.parametrize("edges", [PLAIN.edge_index, graph_of(PLAIN)], ids=["tensor", "graph"])
def test_features_with_a_row_for_each_edge_are_read_by_edge(edges):
    data = Data(x=Features(PLAIN.x, "cpu"), cost=Features(PLAIN.cost, "cpu"), edge_index=edges, num_nodes=60)
    batch = next(iter(ThanosLoader(data, [3, 2], batch_size=8)))
    assert torch.equal(batch.x, PLAIN.x[batch.n_id]) and torch.equal(batch.cost, PLAIN.cost[batch.e_id])


def test_features_of_all_types_are_refused_as_those_of_one():
    data = around(graph := graph_of(SHOP), SHOP)
    data["item"].x = Features(torch.ones(graph.num_nodes, 2), "cpu", graph=graph)
    with pytest.raises(ValueError, match="the x of 'item' must be Features of that node_type; got None"):
        next(iter(ThanosLoader(data, [2], "user")))


def test_a_sampler_that_lacks_the_times_of_the_graph_is_refused():
    timed = Graph.from_edge_index(PLAIN.edge_index, 60, node_times=torch.arange(60))
    with pytest.raises(ValueError, match="has times, but that of neighbor_sampler has none"):
        ThanosLoader(around(timed, PLAIN), neighbor_sampler=UniformSampler(graph_of(PLAIN), [2]))


def test_a_graph_whose_reverses_have_no_times_is_refused():
    edges = {key: SHOP[key].edge_index for key in (RATES, RATED_BY)}
    graph = Graph.from_typed_edges(edges, {"user": 12, "item": 9}, edge_times={RATES: SHOP[RATES].time})
    data = HeteroData({key: {"edge_index": graph} for key in edges}, user={"num_nodes": 12}, item={"num_nodes": 9})
    with pytest.raises(ValueError, match="give it the same times"):
        ThanosLoader(data, [2], "user", SHOP[RATES].time[:12])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
