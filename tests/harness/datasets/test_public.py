import gzip
import io
import json
import shutil
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

from tests.harness.datasets.helpers import assert_same, assert_well_formed, pairs, refusal, sizes
from thanos_gnn.harness.datasets import DATASETS, load_dataset

REAL = {  # nodes, undirected edges, features, classes, split
    "cora": (2708, 5278, 1433, 7, (140, 500, 1000)),
    "citeseer": (3327, 4552, 3703, 6, (120, 500, 1000)),
    "pubmed": (19_717, 44_324, 500, 3, (60, 500, 1000)),
    "chameleon": (2277, 31_371, 2325, 5, (1367, 455, 455)),
    "squirrel": (5201, 198_353, 2089, 5, (3121, 1040, 1040)),
    "chameleon-filtered": (890, 8854, 2325, 5, (534, 178, 178)),
    "squirrel-filtered": (2223, 46_998, 2089, 5, (1335, 444, 444)),
    "amazon-computers": (13_752, 245_861, 767, 10, (8252, 2750, 2750)),
    "github": (37_700, 289_003, 4005, 2, (22_620, 7540, 7540)),
    "tolokers": (11_758, 519_000, 10, 2, (5879, 2939, 2940)),
    "cornell5": (18_660, 790_777, 4735, 2, (10_094, 3364, 3364)),
    "humloc": (3106, 15_978, 32, 14, (1675, 187, 1244)),
}
OGB = {"arxiv": "time", "products": "sales_ranking"}


@pytest.fixture
def uncached_root(data_root, tmp_path):
    for folder in data_root.iterdir():
        if folder.name != "cache":
            (tmp_path / folder.name).symlink_to(folder.resolve())
    yield tmp_path
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


@pytest.mark.parametrize("name", REAL)
def test_real_graphs_have_their_published_sizes(name, uncached_root):
    dataset = load_dataset(name, uncached_root)
    assert_well_formed(dataset)
    nodes, features = dataset.x.shape
    assert (nodes, dataset.graph.num_edges / 2, features, dataset.num_classes, sizes(dataset)) == REAL[name]
    assert (dataset.label, dataset.ids, dataset.multilabel) == (name, None, name == "humloc")


def test_seed_and_direction_reach_through_the_cache(data_root):
    first, second = (load_dataset("chameleon", data_root, seed=seed) for seed in (0, 1))
    assert first.train.tolist() != second.train.tolist()
    assert_same(load_dataset("chameleon", data_root), first)
    assert load_dataset("chameleon", data_root, directed=True).graph.num_edges == 36_101 - 50


@pytest.mark.parametrize("name", [name for name, entry in DATASETS.items() if not entry.synthetic])
def test_offline_the_message_says_which_files_go_where(name, tmp_path, monkeypatch):
    monkeypatch.setattr("thanos_gnn.harness.datasets.memory.available_bytes", lambda: 10**12)  # room for any of them
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**12))
    files, folder = refusal(name, tmp_path).split("; put ")[1].split(", or give")[0].split(" in ")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    for file in files.split(", "):
        path = tmp_path / folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("<html>\nNot found\n</html>")
    assert refusal(name, tmp_path).startswith(f"cannot read the files of {name}")


def test_mistaken_names_and_options_are_refused():
    assert "cora, citeseer" in refusal("croa")
    assert "cora, citeseer" in refusal("")
    assert "--scale" in refusal("cora", scale=0.5)
    assert "--seed" in refusal("cora", seed=-1)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def test_github_is_downloaded_and_its_feature_lists_become_columns(tmp_path, served):
    served["https://snap.stanford.edu/data/git_web_ml.zip"] = zipped(
        {
            "git_web_ml/musae_git_edges.csv": "id_1,id_2\n0,2\n",
            "git_web_ml/musae_git_features.json": '{"1": [2], "0": [0, 1], "2": []}',
            "git_web_ml/musae_git_target.csv": "id,name,ml_target\n1,b,1\n0,a,0\n2,c,0\n",
        }
    )
    dataset = load_dataset("github", tmp_path, directed=True)
    assert dataset.x.tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert (dataset.y.tolist(), pairs(dataset)) == ([0, 1, 0], [(0, 2), (2, 0)])


def test_corafull_holds_out_twenty_and_thirty_a_class(tmp_path, served):
    matrix = {"data": np.ones(130), "indices": np.roll(np.arange(130), 1), "indptr": np.arange(131)}
    arrays = {f"{name}_{part}": matrix[part] for name in ("adj", "attr") for part in matrix}
    served["https://github.com/abojchevski/graph2gauss/raw/master/data/cora.npz"] = saved(
        np.savez, **arrays, adj_shape=[130, 130], attr_shape=[130, 130], labels=np.repeat([0, 1], [115, 15])
    )
    dataset = load_dataset("corafull", tmp_path)
    assert_well_formed(dataset)
    assert (sizes(dataset), dataset.graph.num_edges) == ((74, 23, 33), 260)
    assert_same(load_dataset("corafull", tmp_path), dataset)


def test_ppi_is_one_graph_of_disjoint_parts(tmp_path, served):
    files = {}
    for value, (split, count) in enumerate([("train", 4), ("valid", 2), ("test", 2)]):
        links = [{"source": node, "target": node ^ 1} for node in range(count)]
        nodes = [{"id": node} for node in range(count)]
        graph = {"directed": True, "multigraph": False, "graph": {}, "nodes": nodes, "links": links}
        files[f"{split}_graph.json"] = json.dumps(graph)
        files[f"{split}_graph_id.npy"] = saved(np.save, np.arange(count) // 2 + 5 * value)
        files[f"{split}_feats.npy"] = saved(np.save, np.full((count, 1), value))
        files[f"{split}_labels.npy"] = saved(np.save, np.eye(count, 3))
    served["https://data.dgl.ai/dataset/ppi.zip"] = zipped(files)
    dataset = load_dataset("ppi", tmp_path)
    assert_well_formed(dataset)
    assert pairs(dataset) == [(node, node ^ 1) for node in range(8)]
    assert [dataset.x[ids, 0].tolist() for ids in (dataset.train, dataset.val, dataset.test)] == [
        [0] * 4,
        [1, 1],
        [2, 2],
    ]
    assert (dataset.multilabel, dataset.num_classes) == (True, 3)


def ogb_files(name):
    texts = {
        "raw/edge": "0,1\n1,2\n3,0\n",
        "raw/num-node-list": "4\n",
        "raw/num-edge-list": "3\n",
        "raw/node-feat": "0.5,1\n1.5,2\n2.5,3\n3.5,4\n",
        "raw/node-label": "0\n1\n2\n1\n",
        f"split/{OGB[name]}/train": "3\n0\n",
        f"split/{OGB[name]}/valid": "1\n",
        f"split/{OGB[name]}/test": "2\n",
    }
    return {f"{file}.csv.gz": gzip.compress(text.encode()) for file, text in texts.items()}


def write(folder, files):
    for file, data in files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(data)


@pytest.mark.parametrize("name", OGB)
@pytest.mark.parametrize("extra", ["RELEASE_v1.txt", "RELEASE_v0.txt", "processed/data_processed"])
def test_ogb_loads_twice_and_never_asks_prints_or_deletes(name, extra, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("asked a question"))
    folder, files = tmp_path / f"ogbn_{name}", ogb_files(name) | {extra: b"no pickle"}
    write(folder, files)
    dataset = load_dataset(f"ogbn-{name}", tmp_path)
    assert_well_formed(dataset)
    assert_same(load_dataset(f"ogbn-{name}", tmp_path), dataset)
    assert dataset.x.tolist() == [[0.5, 1], [1.5, 2], [2.5, 3], [3.5, 4]]
    assert (dataset.y.tolist(), dataset.train.tolist(), dataset.val.tolist()) == ([0, 1, 2, 1], [0, 3], [1])
    assert pairs(dataset) == [(0, 1), (0, 3), (1, 0), (1, 2), (2, 1), (3, 0)]
    directed = load_dataset(f"ogbn-{name}", tmp_path, directed=True)  # a second pass through ogb
    assert pairs(directed) == ([(0, 1), (1, 2), (3, 0)] if name == "arxiv" else pairs(dataset))
    assert all((folder / file).read_bytes() == data for file, data in files.items())
    assert not capsys.readouterr().out


def test_an_ogb_download_adds_to_the_folder(tmp_path, served):
    url = "https://snap.stanford.edu/ogb/data/nodeproppred/arxiv.zip"
    write(tmp_path / "ogbn_arxiv", {"notes.txt": b"mine"})
    served[url] = b"<html>"
    assert "not a zip file" in refusal("ogbn-arxiv", tmp_path)
    served[url] = zipped({f"arxiv/{file}": data for file, data in ogb_files("arxiv").items()})
    assert sizes(load_dataset("ogbn-arxiv", tmp_path)) == (2, 1, 1)
    assert sorted(path.name for path in (tmp_path / "ogbn_arxiv").iterdir()) == ["notes.txt", "raw", "split"]


def test_ogb_does_not_check_its_version_online(tmp_path):
    write(tmp_path / "ogbn_arxiv", ogb_files("arxiv"))
    script = """
import socket, sys
from thanos_gnn.harness.datasets import load_dataset
socket.getaddrinfo = None
load_dataset("ogbn-arxiv", sys.argv[1])
print(sys.modules["ogb.version"].check_outdated, "outdated" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "None False\n"
