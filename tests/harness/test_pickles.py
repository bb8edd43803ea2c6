"""No stored file runs code, and the pickles that others wrote still open."""

import collections
import io
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import sparse

from tests.graphs import planted
from tests.harness.datasets.helpers import assert_same, pairs, refusal
from thanos_gnn.harness.datasets import DATASETS, download, load_dataset, memory, public
from thanos_gnn.harness.datasets.edges import simple_graph
from thanos_gnn.harness.datasets.pickles import as_array, read_pickle
from thanos_gnn.sampler import Graph

RUN = Path(__file__).parent / "format_2" / "mapped"


class Trace:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.fixture
def trace(tmp_path):
    return Trace(tmp_path / "ran")


def carrying(trace, name):
    """The bytes of a file of that kind with the pickle in it."""
    file, objects = io.BytesIO(), np.array([trace], object)
    if name.endswith(".npz"):
        arrays = "x y edge_index edges indptr sources train_mask train_masks attr_data node_feat"
        np.savez(file, **dict.fromkeys(arrays.split(), objects))
    elif name.endswith(".npy"):
        np.save(file, objects)
    elif name.endswith((".pt", ".distcp")):
        torch.save(trace, file)
    else:
        pickle.dump(trace, file)
    return file.getvalue()


def test_the_trace_shows_when_it_is_unpickled(trace):
    pickle.loads(carrying(trace, "file"))
    assert trace.path.is_dir()


@pytest.mark.parametrize("name", ["checkpoint.pt", ".metadata", "__0_0.distcp", "x.npy"])
def test_no_file_of_a_run_runs_code(name, trace, command, tmp_path):
    run = shutil.copytree(RUN, tmp_path / "run")
    (file,) = run.rglob(name)
    file.write_bytes(carrying(trace, name))
    status, _, errors = command("train", "--resume", "--out", run, "--dataset", run, "--epochs", 3)
    assert status == 2 and "damaged" in errors and not trace.path.exists()


@pytest.mark.parametrize("name", [name for name, entry in DATASETS.items() if not entry.synthetic])
def test_no_file_of_a_named_data_set_runs_code(name, trace, tmp_path, monkeypatch):
    def planted_files(folder, urls):
        for file in urls:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(b"1\n" if file.endswith("index") else carrying(trace, file))

    monkeypatch.setattr(public, "require_files", planted_files)
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**12)
    monkeypatch.setattr(public, "require_disk", lambda *_: None)
    monkeypatch.setattr(download, "download", lambda *_: pytest.fail("a download began"))
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / f"{name}.v1.npz").write_bytes(carrying(trace, ".npz"))
    assert refusal(name, tmp_path).startswith("cannot read") and not trace.path.exists()


def test_an_npz_runs_no_code(trace, tmp_path):
    np.savez(tmp_path / "graph.npz", **planted() | {"y": np.array([trace], object)})
    assert "pickled objects" in refusal(tmp_path / "graph.npz") and not trace.path.exists()


@pytest.fixture
def planetoid(tmp_path):
    """Writes a small Cora in the published layout, with these `parts` in place of its own."""

    def write(**parts):
        x, y = sparse.csr_matrix(np.arange(1212.0).reshape(-1, 2)), np.eye(3, dtype=np.int32)[np.arange(606) % 3]
        own = {"x": x[:3], "allx": x[:603], "tx": x[[605, 603, 604]], "y": y[:3], "ally": y[:603]}
        own |= {"ty": y[[605, 603, 604]], "graph": collections.defaultdict(list, {0: [605, 0], 605: [0]})}
        (folder := tmp_path / "planetoid" / "Cora" / "raw").mkdir(parents=True, exist_ok=True)
        (folder / "ind.cora.test.index").write_text("605\n603\n604\n")
        for part, value in (own | parts).items():
            (folder / f"ind.cora.{part}").write_bytes(pickle.dumps(value, 2))
        return folder

    return write


@pytest.mark.parametrize("part", ["y", "tx", "allx", "ty", "ally", "graph"])
def test_one_pickle_among_planetoids_runs_no_code(part, planetoid, trace, tmp_path):
    planetoid(**{part: trace})
    assert refusal("cora", tmp_path).startswith("cannot read") and not trace.path.exists()


def test_the_cache_follows_the_files_that_it_was_made_from(planetoid, tmp_path, capsys):
    folder = planetoid()
    first = load_dataset("cora", tmp_path)
    assert first.x.flatten().tolist() == [*range(1212)] and pairs(first) == [(0, 605), (605, 0)]
    planetoid()  # the same bytes at a later time, as after a copy
    assert pairs(load_dataset("cora", tmp_path)) == pairs(first) and not capsys.readouterr().err
    planetoid(graph={1: [2]})
    assert pairs(load_dataset("cora", tmp_path)) == [(1, 2), (2, 1)] and "has changed" in capsys.readouterr().err
    shutil.rmtree(folder)
    assert pairs(load_dataset("cora", tmp_path)) == [(1, 2), (2, 1)]
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["cora.v1"]


def test_an_outdated_cache_is_kept_if_it_holds_anything_else(planetoid, tmp_path):
    planetoid()
    load_dataset("cora", tmp_path)
    assert Graph.open(tmp_path / "cache" / "cora.v1").num_edges == 2
    (tmp_path / "cache" / "cora.v1" / "notes.txt").write_text("mine")
    planetoid(graph={1: [2]})
    assert pairs(load_dataset("cora", tmp_path)) == [(1, 2), (2, 1)]
    assert (tmp_path / "cache" / "previous-1" / "cora.v1" / "notes.txt").read_text() == "mine"


def test_a_cache_that_names_no_files_is_rebuilt_once_they_are_there(planetoid, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "download", lambda *_: pytest.fail("a download began"))
    folder, path = planetoid(), tmp_path / "cache" / "cora.v1"
    first = load_dataset("cora", tmp_path)
    shutil.rmtree(path)
    shutil.copy(Path(__file__).parent / "format_2" / "cora.v1.npz", path.parent)
    (folder / "ind.cora.graph").unlink()
    assert_same(load_dataset("cora", tmp_path), first)
    planetoid(graph={1: [2]})
    assert pairs(load_dataset("cora", tmp_path)) == [(1, 2), (2, 1)]
    monkeypatch.setattr(public, "read_pickle", lambda _: pytest.fail("it was built again"))
    assert pairs(load_dataset("cora", tmp_path)) == [(1, 2), (2, 1)]
    assert [*path.parent.iterdir()] == [path]


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_matrix, lambda x: x.astype(">i4")])
def test_arrays_are_read_from_every_protocol(protocol, form, tmp_path):
    values = np.arange(200.0, 212).reshape(3, 4)
    (tmp_path / "array").write_bytes(pickle.dumps(form(values), protocol))
    assert np.array_equal(as_array(read_pickle(tmp_path / "array")), values)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["Cora", "CiteSeer", "PubMed"])
def test_the_published_files_are_read_as_pyg_reads_them(name, data_root):
    from torch_geometric.io import read_planetoid_data

    ours, theirs = public.planetoid(name, data_root), read_planetoid_data(f"{data_root}/planetoid/{name}/raw", name)
    assert np.array_equal(ours.nodes.x, theirs.x) and np.array_equal(ours.nodes.y, theirs.y)
    for ids, part in zip(ours.nodes.split, ("train", "val", "test"), strict=True):
        assert np.array_equal(ids, np.flatnonzero(theirs[f"{part}_mask"]))
    found, expected = (simple_graph(edges, len(theirs.x), False) for edges in (ours.edges, theirs.edge_index.numpy()))
    assert found.fingerprint == expected.fingerprint
