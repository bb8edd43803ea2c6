"""A mapped graph that has decayed in a way that neither its files' sizes nor their times show."""

import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

from tests.graphs import RATES, converted, planted
from thanos_gnn.harness.datasets import load_dataset
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training.registry import build_trainer
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.models import GCN, History
from thanos_gnn.models.grarf import GRARF
from thanos_gnn.sampler import AgreementSampler, ClusterSampler, Graph, ThanosSampler, UniformSampler
from thanos_gnn.sampler.loader import ThanosLoader
from thanos_gnn.sampler.store import folder as mapped

X = torch.from_numpy(planted()["x"])
strays = pytest.mark.parametrize("stray", [2**31 - 1, 300, -1, -(2**31)])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "ALWAYS_CHECKED", 0)
    monkeypatch.setattr(mapped, "_status", lambda file, crc: file.name)
    return converted(tmp_path)


def decay(folder, name, at, value):
    np.load(folder / f"{name}.npy", mmap_mode="r+")[at] = value


@strays
@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_draw_refuses_a_source_that_is_no_node(folder, stray, backend):
    graph = Graph.open(str(folder))
    samplers = [kind(graph, [300], backend=backend) for kind in (UniformSampler, ThanosSampler)]
    decay(folder, "indices", 0, stray)
    for sampler in samplers:
        for static in (False, True):
            with pytest.raises(ValueError, match=r"outside \[0, 300\).*indices.npy"):
                sampler.sample([0], static)
        with pytest.raises(ValueError, match=r"indices\.npy"):
            sampler.sample_many([[1], [0], [2]])
        assert sampler.sample([1]).num_sampled_edges == [graph.degrees[1]]


@strays
def test_history_refuses_one_that_was_not_drawn(folder, stray):
    graph = Graph.open(folder)
    batch, history = UniformSampler(graph, [1]).sample([0]), History(graph)
    history.store(X)
    decay(folder, "indices", 0, stray)
    with pytest.raises(ValueError, match=r"indices\.npy"):
        history.mean(X[batch.nodes], batch)


@pytest.mark.parametrize(
    "read_all",
    [
        lambda graph: GCN(8, 4, 2, 3).inference(X, graph),
        lambda graph: GRARF(8, 4, 3).inference(X, graph),
        lambda graph: AgreementSampler(graph).observe(X),
        lambda graph: ClusterSampler(graph, 2),
        pytest.param(lambda graph: graph.to("cuda"), marks=pytest.mark.gpu),
    ],
)
def test_a_pass_over_all_edges_refuses_it(folder, read_all):
    decay(folder, "indices", -1, 10**9)
    with pytest.raises(ValueError, match=r"indices\.npy must lie in \[0, 300\); got 1000000000"):
        read_all(Graph.open(folder))


@pytest.mark.parametrize(("name", "stray"), [("edge_order", -5), ("edge_order", 10**12), ("indices", 4)])
def test_a_typed_loader_refuses_an_id_that_is_not_of_its_type(folder, name, stray):
    counts = {"user": 3, "item": 2}
    Graph.from_typed_edges({RATES: [[2, 0, 1], [1, 0, 0]]}, counts).save(folder / "typed")
    decay(folder / "typed", name, 0, stray)
    data = HeteroData({key: {"num_nodes": count} for key, count in counts.items()})
    data[RATES].edge_index = Graph.open(folder / "typed")
    with pytest.raises(ValueError, match=rf"{name}\.npy of .* must lie in \[0, 3\); got {stray}"):
        ThanosLoader(data, [2], "item")


def test_training_refuses_it_before_the_first_step(folder):
    decay(folder, "indices", -1, -5)
    with pytest.raises(UserError, match=r"indices\.npy"):
        build_trainer(load_dataset(str(folder), folder), Settings())


@pytest.mark.parametrize("name", ["indptr", "degrees"])
@pytest.mark.parametrize("at", [0, 150, -1])
def test_offsets_that_leave_the_edges_are_refused_at_opening(folder, name, at):
    decay(folder, name, at, 10**12)
    with pytest.raises(ValueError, match="do not fit each other"):
        Graph.open(folder)
