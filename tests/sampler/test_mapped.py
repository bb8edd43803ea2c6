"""Graphs that are mapped from disk, and features wherever they lie."""

import copy
import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from tests.graphs import converted, planted
from thanos_gnn.models import GAT, GCN, History, layerwise
from thanos_gnn.models.baselines import GIN, GraphSAGE, MixHop
from thanos_gnn.sampler import Features, Graph, ThanosSampler, memory
from thanos_gnn.sampler.loader import ThanosLoader
from thanos_gnn.sampler.store import features
from thanos_gnn.sampler.store import folder as mapped

X = torch.from_numpy(planted()["x"])


@pytest.fixture
def folder(tmp_path):
    return converted(tmp_path)


def in_memory(graph):
    return Graph.from_csc(graph.indptr.clone(), graph.indices.clone())


def test_a_mapped_graph_draws_what_it_would_in_memory(folder, backend, device):
    graph = Graph.open(folder)
    plain = in_memory(graph)
    assert (graph.fingerprint, graph.max_degree) == (plain.fingerprint, plain.max_degree)
    one, other = (ThanosSampler(g.to(device), seed=1, backend=backend).sample(range(9)) for g in (graph, plain))
    assert torch.equal(one.edge_ids, other.edge_ids) and torch.equal(one.degrees, other.degrees)


def test_a_copy_maps_the_same_files_and_no_edit_reaches_them(folder):
    graph = Graph.open(folder)
    assert len(pickle.dumps(graph)) < 1000 and copy.deepcopy(graph).store.folder == folder
    graph.indices.zero_()
    assert Graph.open(folder).indices.any()
    with pytest.raises(ValueError, match="changed in place"):
        ThanosSampler(graph).sample([0])


def test_a_folder_is_written_in_pieces_and_opens_only_once_it_is_finished(tmp_path, monkeypatch):
    def wrote(size):
        sizes.append(size)
        with pytest.raises(ValueError, match=r"no graph\.json"):
            mapped.Folder(path)

    monkeypatch.setattr(memory, "_BYTES_AT_ONCE", X.nbytes // 3)
    sizes, path = [], str(tmp_path / "new")
    mapped.write_folder(path, None, {"x": X}, {"note": 1}, {"x": np.float16}, wrote)
    found = mapped.Folder(path)
    assert torch.equal(found["x"], X.half()) and sizes == [X.nbytes // 6] * 3
    assert found.manifest["note"] == 1


def flip(file):
    data = bytearray(file.read_bytes())
    data[-3] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("always_checked", [0, mapped.ALWAYS_CHECKED])
@pytest.mark.parametrize("name", ["indptr.npy", "indices.npy", "x.npy", "graph.json"])
@pytest.mark.parametrize(
    "damage", [flip, lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[:-4])]
)
def test_damage_is_refused(folder, name, damage, always_checked, monkeypatch):
    monkeypatch.setattr(mapped, "ALWAYS_CHECKED", always_checked)
    before = (folder / name).stat().st_ctime_ns
    while (folder / "tick").touch() or (folder / "tick").stat().st_ctime_ns == before:  # the clock of files is coarse
        pass
    damage(folder / name)
    with pytest.raises(ValueError, match=name):
        Graph.open(folder)


def test_a_large_file_is_read_through_only_after_it_was_touched(folder, monkeypatch):
    read, crc = [], mapped.file_crc32
    monkeypatch.setattr(mapped, "ALWAYS_CHECKED", 0)
    monkeypatch.setattr(mapped, "file_crc32", lambda file: read.append(file.name) or crc(file))
    Graph.open(folder)
    mapped.os.utime(folder / "x.npy", (1, 1))
    Graph.open(folder), Graph.open(folder)
    assert read == ["x.npy"]


def test_a_folder_that_cannot_be_written_to_is_read_through_once(folder, monkeypatch):
    read, crc = [], mapped.file_crc32
    monkeypatch.setattr(mapped, "ALWAYS_CHECKED", 0)
    monkeypatch.setattr(mapped, "CHECKED", "no such folder/.checked")
    monkeypatch.setattr(mapped, "file_crc32", lambda file: read.append(file.name) or crc(file))
    Graph.open(folder), Graph.open(folder)
    assert read.count("x.npy") == 1


def test_a_pickled_graph_refuses_a_folder_that_now_holds_another(folder, tmp_path):
    pickled = pickle.dumps(Graph.open(folder))
    (tmp_path / "other").mkdir(), shutil.rmtree(folder)
    converted(tmp_path / "other", edge_index=planted()["edge_index"][:, :500]).rename(folder)
    with pytest.raises(ValueError, match="another graph"):
        pickle.loads(pickled)


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / "graph.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match="upgrade thanos-gnn"):
        Graph.open(folder)


@pytest.mark.parametrize("kind", [GCN, GAT, GraphSAGE, GIN, MixHop])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_inference_through_files_equals_that_in_memory(folder, kind, dtype, monkeypatch):
    monkeypatch.setattr(memory, "SMALL", 1)
    monkeypatch.setattr(layerwise, "_VALUES_AT_ONCE", 5000)
    graph, model, x = Graph.open(folder), kind(8, 12, 3, 3), X.to(dtype)
    found = model.inference(Features(x, "cpu"), graph, return_hidden=True)
    torch.testing.assert_close(found, model.inference(x.float(), in_memory(graph), return_hidden=True))
    torch.testing.assert_close(found[1], model.inference(x, graph))


def test_history_through_files_equals_that_in_memory(folder, monkeypatch):
    monkeypatch.setattr(memory, "SMALL", 1)
    model, tables = GCN(8, 12, 3, 3, exact_first_layer=True), []
    for graph in (Graph.open(folder), in_memory(Graph.open(folder))):
        model.remember(model.precompute(X, graph), history := History(graph))
        tables.append(history.state_dict()["layers"])
    torch.testing.assert_close(*tables)


@pytest.mark.parametrize("cache_bytes", [None, 0, 3000])
@pytest.mark.parametrize("form", ["tensor", "half", "strided", "mapped"])
def test_features_read_the_rows_of_any_form(folder, form, cache_bytes, backend, device):
    x = {"tensor": X, "half": X.half(), "strided": X.T.contiguous().T}.get(form)
    stored = np.load(folder / "x.npy", mmap_mode="r") if x is None else x
    reader = Features(stored, device, cache_bytes, graph=Graph.open(folder), backend=backend)
    for ids in ([299, 0, 7, 0], []):
        assert torch.equal(reader.read(ids).cpu(), (X if x is None else x)[ids])
    assert reader.capturable == (device.type == "cpu" or backend == "triton")


def test_the_cache_holds_the_rows_of_highest_degree_and_follows_a_change(folder, backend, device):
    graph = Graph.open(folder)
    reader = Features(X.clone(), device, graph=graph, backend=backend)
    reader._fill_cache(4 * 300 + 10 * 32)  # a CPU keeps none by itself
    reader.x.numpy().fill(0)
    cached = reader.read(range(300)).any(1).cpu()
    assert cached.sum() == 10 and graph.degrees[cached].min() >= graph.degrees[~cached].max()
    reader.renew()
    assert not reader.read(range(300)).any()
    reader.x += 1
    assert (reader.read(range(300)) == 1).all()
    reader.x[:150] = 2
    assert torch.equal(reader.read(range(300)).cpu(), reader.x.cpu())


def test_features_are_pinned_only_if_all_ranks_of_the_machine_have_room(monkeypatch):
    monkeypatch.setattr(features, "available_bytes", lambda: 3 * X.nbytes)
    assert features._can_pin(X) and not features._can_pin(X.repeat(2, 1))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert not features._can_pin(X)


def test_a_table_for_a_device_takes_no_room_on_the_host():
    assert memory.table(torch.device("meta"), np.float32, 2**45).dtype == torch.float32


def test_features_refuse_bad_input(folder):
    with pytest.raises(ValueError, match="a row for each of 300 nodes"):
        Features(X[:9], "cpu", graph=Graph.open(folder))
    with pytest.raises(ValueError, match="cache_bytes"):
        Features(X, "cpu", -1)
    with pytest.raises(TypeError, match="tensor or an array"):
        Features([1.0], "cpu")
    with pytest.raises(IndexError):
        Features(X, "cpu").read([300])


def test_a_loader_takes_a_graph_and_features_in_place_of_tensors(folder):
    graph, y = Graph.open(folder), torch.arange(300)
    lazy = Data(x=Features(np.load(folder / "x.npy", mmap_mode="r"), "cpu"), edge_index=graph, y=y, num_nodes=300)
    loaders = (
        ThanosLoader(data, [3, 2], batch_size=64, shuffle=True, seed=0)
        for data in (lazy, Data(x=X, edge_index=graph.edge_index(), y=y, num_nodes=300))
    )
    for one, other in zip(*loaders, strict=True):
        torch.testing.assert_close(one.to_dict() | {"_origin": 0}, other.to_dict() | {"_origin": 0})
