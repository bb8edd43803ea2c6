import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch

from tests.harness.datasets.helpers import assert_same, assert_well_formed, refusal, sizes
from thanos_gnn.harness.datasets import cache, load_dataset
from thanos_gnn.sampler import free_memory


def tiny(root, **options):
    return load_dataset("products-shaped", root, scale=0.001, **options)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module")
def dataset(root):
    return load_dataset("products-shaped", root, scale=0.02)


def test_it_has_the_shape_of_ogbn_products(dataset):
    assert_well_formed(dataset)
    assert dataset.label == "products-shaped (synthetic)"
    assert (dataset.x.shape, dataset.num_classes, sizes(dataset)) == ((48_981, 100), 47, (3932, 786, 44_263))
    degrees = dataset.graph.degrees.double()
    assert degrees.mean() == pytest.approx(50.5, rel=0.01)  # a small graph cannot wire all of its hubs
    assert degrees.std() == pytest.approx(96, rel=0.1)


def test_features_tell_the_class_and_neighbours_tell_it_better(dataset):
    def nearest_centre_accuracy(x):
        centres = torch.stack([x[dataset.train][dataset.y[dataset.train] == c].mean(0) for c in range(47)])
        return (torch.cdist(x[dataset.val], centres).argmin(1) == dataset.y[dataset.val]).float().mean()

    graph = dataset.graph
    means = torch.nn.functional.embedding_bag(graph.indices.long(), dataset.x, graph.offsets[:-1])
    assert 0.3 < nearest_centre_accuracy(dataset.x) < 0.7
    assert nearest_centre_accuracy(means) > 0.85


def test_a_cached_load_needs_little_beyond_its_arrays(dataset, root):
    tracemalloc.start()
    again = load_dataset("products-shaped", root, scale=0.02)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(again, dataset)
    assert 1 < peak / (dataset.x.nbytes + dataset.graph.indices.nbytes) < 1.15


def test_the_graph_depends_on_no_option_but_scale(tmp_path):
    assert_same(tiny(tmp_path / "a"), tiny(tmp_path / "b", seed=5, directed=True))


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:9999], lambda data: data[:9999] + b"oops" + data[10003:]]
)
def test_a_damaged_cache_is_rebuilt(tmp_path, capsys, damage):
    first = tiny(tmp_path)
    (path,) = (tmp_path / "cache").glob("*/x.npy")
    path.write_bytes(damage(path.read_bytes()))
    assert_same(tiny(tmp_path), first)
    assert "Rebuilding" in capsys.readouterr().err
    tiny(tmp_path)
    assert not capsys.readouterr().err


def test_a_cache_of_another_version_is_not_read(tmp_path, capsys, monkeypatch):
    tiny(tmp_path)
    monkeypatch.setattr(cache, "VERSION", cache.VERSION + 1)
    tiny(tmp_path)
    assert capsys.readouterr().err.count("Generating") == 2


def test_an_npz_is_read_in_place_of_generating_again(tmp_path, capsys):
    first = tiny(tmp_path)
    (folder,) = (tmp_path / "cache").iterdir()
    np.savez(f"{folder}.npz", **{file.stem: np.load(file) for file in folder.glob("*.npy")})
    shutil.rmtree(folder)
    assert_same(tiny(tmp_path), first)
    assert capsys.readouterr().err.count("Generating") == 1


def test_a_root_that_cannot_be_written_only_loses_the_cache(tmp_path, capsys):
    (tmp_path / "cache").touch()
    assert_well_formed(tiny(tmp_path))
    assert "without a cache" in capsys.readouterr().err


@pytest.mark.parametrize("scale", [0, -1, float("nan"), float("inf"), 1e-9])
def test_a_bad_scale_is_refused(tmp_path, scale):
    assert "--scale" in refusal("products-shaped", tmp_path, scale=scale)


def test_a_scale_too_large_for_memory_is_refused_with_the_estimate(tmp_path):
    assert "needs about 159,186.9 GB" in refusal("products-shaped", tmp_path, scale=1e5)


def test_a_container_limit_counts_as_memory(dataset, root, tmp_path, monkeypatch):
    monkeypatch.setattr(free_memory, "CONTAINER_LIMIT", tmp_path / "memory.max")
    free_memory.CONTAINER_LIMIT.write_text("max\n")
    tiny(tmp_path)
    free_memory.CONTAINER_LIMIT.write_text("1000000\n")
    assert "0.0 GB is free" in refusal("products-shaped", root, scale=0.02)


def test_cached_data_sets_load_without_the_heavy_libraries(tmp_path):
    tiny(tmp_path)
    for name in ("cora", "ogbn-arxiv"):
        shutil.copytree(next(tmp_path.glob("cache/products*")), tmp_path / f"cache/{name}.v{cache.VERSION}")
    script = """
import socket, sys
from thanos_gnn.harness.datasets import load_dataset
socket.getaddrinfo = None
for name, scale in [("products-shaped", 0.001), ("cora", 1), ("ogbn-arxiv", 1)]:
    load_dataset(name, sys.argv[1], scale=scale)
print({"torch_geometric", "ogb", "pandas"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"
