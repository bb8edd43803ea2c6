"""Readers of public data sets, one function each, from their files under the data root."""

import importlib
import json
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch

from thanos_gnn.harness.datasets.dataset import Nodes, Source
from thanos_gnn.harness.datasets.download import require_files
from thanos_gnn.harness.datasets.memory import Workspace, require_disk, require_memory
from thanos_gnn.harness.datasets.npz import read_array
from thanos_gnn.harness.datasets.pickles import as_array, read_pickle

_PAPERS_BYTES, _PAPERS_DOWNLOAD_BYTES = 165e9, 61e9
_PLANETOID_VAL_NODES = 500


def planetoid(name: str, root: Path) -> Source:
    """Not through PyG, whose reader would run whatever these pickles ask it to."""
    folder, url = root / "planetoid" / name / "raw", "https://github.com/kimiyoung/planetoid/raw/master/data"
    parts = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")
    files = {part: folder / f"ind.{name.lower()}.{part}" for part in parts}
    require_files(folder, {file.name: f"{url}/{file.name}" for file in files.values()})
    test = _numbers(files["test.index"], np.int64).ravel()

    def rows(kind: str) -> np.ndarray:
        """Some of CiteSeer's nodes are in neither file, and keep their zeros."""
        first, tested = (as_array(read_pickle(files[part + kind])) for part in ("all", "t"))
        whole = np.zeros((test.max() + 1, first.shape[1]), np.float32)
        whole[: len(first)], whole[test] = first, tested
        return whole

    count = len(as_array(read_pickle(files["y"])))
    split = np.arange(count), np.arange(count, count + _PLANETOID_VAL_NODES), np.sort(test)
    edges = [(node, other) for node, others in read_pickle(files["graph"]).items() for other in others]
    return Source(np.array(edges, np.int64).T, Nodes(rows("x"), rows("y").argmax(1), split))


def wikipedia(name: str, root: Path) -> Source:
    graph_files = ["out1_node_feature_label.txt", "out1_graph_edges.txt"]
    split_files = [f"{name}_split_0.6_0.2_{i}.npz" for i in range(10)]  # PyG insists; they hold 48/32/20 %
    with _pyg("WikipediaNetwork") as dataset:
        urls = {file: f"{dataset.processed_url}/new_data/{name}/{file}" for file in graph_files}
        urls |= {file: f"{dataset.processed_url}/splits/{file}" for file in split_files}
        require_files(root / "wikipedia" / name / "geom_gcn" / "raw", urls)
        return _unsplit(dataset(str(root / "wikipedia"), name)[0])


def wikipedia_filtered(name: str, root: Path) -> Source:
    with np.load(_heterophilous(root / "wikipedia_filtered", f"{name}_filtered.npz")) as arrays:
        return Source(arrays["edges"].T, Nodes(arrays["node_features"], arrays["node_labels"]), undirected=True)


def tolokers(root: Path) -> Source:
    with np.load(_heterophilous(root / "heterophilous" / "tolokers" / "raw", "tolokers.npz")) as arrays:
        masks = zip(*(arrays[f"{part}_masks"] for part in ("train", "val", "test")), strict=True)
        first, *more = ((train.nonzero()[0], val.nonzero()[0], test.nonzero()[0]) for train, val, test in masks)
        nodes = Nodes(arrays["node_features"], arrays["node_labels"], first, more_splits=tuple(more))
        return Source(arrays["edges"].T, nodes, undirected=True)


def _heterophilous(folder: Path, file: str) -> Path:
    require_files(folder, {file: f"https://github.com/yandex-research/heterophilous-graphs/raw/main/data/{file}"})
    return folder / file


def corafull(root: Path) -> Source:
    with _pyg("CitationFull") as dataset:
        require_files(root / "citation_full" / "cora" / "raw", {"cora.npz": dataset.url.format("cora")})
        return _unsplit(dataset(str(root / "citation_full"), "cora", to_undirected=False)[0])


def amazon_computers(root: Path) -> Source:
    file = "amazon_electronics_computers.npz"
    with _pyg("Amazon") as dataset:
        require_files(root / "amazon" / "Computers" / "raw", {file: dataset.url + file})
        return _unsplit(dataset(str(root / "amazon"), "Computers")[0])


def cornell5(root: Path) -> Source:
    with _pyg("LINKXDataset") as dataset:
        require_files(root / "linkx" / "cornell5" / "raw", {"data.mat": dataset.datasets["cornell5"]["data.mat"]})
        return _unsplit(dataset(str(root / "linkx"), "cornell5")[0])


def ppi(root: Path) -> Source:
    """The 24 graphs side by side, as one. No edge joins two splits."""
    from torch_geometric.data import Batch

    parts = ("feats.npy", "graph_id.npy", "graph.json", "labels.npy")
    files = [f"{split}_{part}" for split in ("train", "valid", "test") for part in parts]
    with _pyg("PPI") as dataset:
        require_files(root / "ppi" / "raw", dict.fromkeys(files, dataset.url))
        splits = [list(dataset(str(root / "ppi"), split)) for split in ("train", "val", "test")]
    data = Batch.from_data_list([graph for graphs in splits for graph in graphs])
    ends = np.cumsum([sum(graph.num_nodes for graph in graphs) for graphs in splits])
    train, val, test = np.split(np.arange(ends[-1]), ends[:-1])
    return Source(data.edge_index.numpy(), Nodes(data.x.numpy(), data.y.numpy(), (train, val, test)))


def github(root: Path) -> Source:
    folder = root / "github_musae"
    edge_file, feature_file, label_file = files = [
        f"musae_git_{part}" for part in ("edges.csv", "features.json", "target.csv")
    ]
    require_files(folder, dict.fromkeys(files, "https://snap.stanford.edu/data/git_web_ml.zip"))
    features = json.loads((folder / feature_file).read_bytes())
    x = np.zeros((len(features), 1 + max(max(row, default=0) for row in features.values())), np.float32)
    for node, row in features.items():
        x[int(node), row] = 1
    ids, labels = _numbers(folder / label_file, np.int64, skiprows=1, usecols=(0, 2)).T
    edges = _numbers(folder / edge_file, np.int64, skiprows=1).T
    return Source(edges, Nodes(x, labels[ids.argsort()]), undirected=True)


def humloc(root: Path) -> Source:
    folder = root / "humloc"
    require_files(folder, dict.fromkeys(["edge_list.csv", "features.csv", "labels.csv", "split.pt"]))
    edges = _numbers(folder / "edge_list.csv", np.float64, skiprows=1, usecols=(0, 1)).astype(np.int64).T
    x, y = (_numbers(folder / file, np.float32) for file in ("features.csv", "labels.csv"))
    ids = torch.load(folder / "split.pt", weights_only=True)  # called masks, but they hold ids
    train, val, test = (np.asarray(ids[f"{part}_mask"]) for part in ("train", "val", "test"))
    return Source(edges, Nodes(x, y, (train, val, test)), undirected=True)


def ogbn(name: str, split: str, root: Path, undirected: bool = False) -> Source:
    """Through ogb's file reader alone: its data set class prompts, deletes folders and caches a pickle."""
    folder = root / f"ogbn_{name}"
    parts = ("edge", "num-node-list", "num-edge-list", "node-feat", "node-label")
    split_files = [f"split/{split}/{part}.csv.gz" for part in ("train", "valid", "test")]
    files = [f"raw/{part}.csv.gz" for part in parts] + split_files
    require_files(folder, dict.fromkeys(files, f"https://snap.stanford.edu/ogb/data/nodeproppred/{name}.zip"))
    num_nodes, num_edges = (
        int(_numbers(folder / f"raw/num-{part}-list.csv.gz", np.int64).sum()) for part in ("node", "edge")
    )
    require_memory(2000 * num_nodes + 50 * num_edges, f"ogbn-{name}")  # ogb parses into 64-bit tables
    with redirect_stdout(sys.stderr):
        (graph,) = _import_ogb("ogb.io.read_graph_raw").read_csv_graph_raw(str(folder / "raw"))
    y, train, val, test = (
        _numbers(folder / file, np.int64).ravel() for file in ["raw/node-label.csv.gz", *split_files]
    )
    return Source(graph["edge_index"], Nodes(graph["node_feat"], y, (train, val, test)), undirected)


def papers100m(root: Path, space: Workspace) -> Source:
    """Its arrays are read as they are, and so need no memory while they are converted."""
    folder = root / "ogbn_papers100M"
    split_files = [f"split/time/{part}.csv.gz" for part in ("train", "valid", "test")]
    url = "https://snap.stanford.edu/ogb/data/nodeproppred/papers100M-bin.zip"
    files = dict.fromkeys(["raw/data.npz", "raw/node-label.npz", *split_files], url)
    if not (folder / "raw/data.npz").is_file():  # before a long download
        download = _PAPERS_DOWNLOAD_BYTES if space.shares_disk_with(folder) else 0
        space.require(_PAPERS_BYTES + download, "ogbn-papers100M")
        require_disk(2 * _PAPERS_DOWNLOAD_BYTES, root, "downloading and unpacking ogbn-papers100M", "--data-root")
    require_files(folder, files)
    with zipfile.ZipFile(folder / "raw/data.npz") as archive:
        space.require(2 * sum(member.file_size for member in archive.infolist()), "ogbn-papers100M")
        edges, x = (read_array(archive, f"{name}.npy", space) for name in ("edge_index", "node_feat"))
    with np.load(folder / "raw/node-label.npz") as arrays:
        y = np.nan_to_num(arrays["node_label"].ravel(), nan=-1).astype(np.int64)
    train, val, test = (_numbers(folder / file, np.int64).ravel() for file in split_files)
    return Source(edges, Nodes(x, y, (train, val, test)))


def _import_ogb(module: str) -> Any:
    """Import without ogb's online version check, which it skips when `outdated` cannot be imported."""
    if "ogb" not in sys.modules:
        installed = sys.modules.get("outdated")
        sys.modules["outdated"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("ogb")
        finally:
            del sys.modules["outdated"]
            if installed:
                sys.modules["outdated"] = installed
    return importlib.import_module(module)


@contextmanager
def _pyg(name: str) -> Iterator[Any]:
    """PyG's data set class, with its own cache, which is not written atomically, in a scratch folder."""
    dataset = getattr(importlib.import_module("torch_geometric.datasets"), name)
    with tempfile.TemporaryDirectory() as scratch:
        yield type(name, (dataset,), {"processed_dir": scratch})


def _unsplit(data: Any) -> Source:
    return Source(data.edge_index.numpy(), Nodes(data.x.numpy(), data.y.numpy()))


def _numbers(path: Path, dtype: type, **options: Any) -> np.ndarray:
    return np.loadtxt(path, dtype, delimiter=",", ndmin=2, encoding="utf-8", **options)
