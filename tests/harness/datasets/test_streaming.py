"""A table's cells lie in files while it is read."""

import errno
import resource
import tempfile

import numpy as np
import psutil
import pyarrow as pa
import pytest

from tests.harness.datasets.tables import EDGES, read
from thanos_gnn.harness.datasets.memory import Workspace
from thanos_gnn.harness.datasets.tables import files, lines, spill, table
from thanos_gnn.harness.datasets.tables.edges import read_edges
from thanos_gnn.harness.errors import UserError


@pytest.fixture(autouse=True)
def nothing_is_small(monkeypatch):
    monkeypatch.setattr("thanos_gnn.sampler.memory.SMALL", 1)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_cells_take_no_memory_and_outlast_a_release(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(table, "ROWS_AT_ONCE", 3000)
    edges = EDGES.sample(100_000, replace=True, random_state=0).sort_values("source")  # so later runs bring new ids
    getattr(edges, f"to_{suffix}")(path := tmp_path / f"edges.{suffix}", index=False)
    before = pa.total_allocated_bytes()
    found = files.read_table(path, [("source", "target")], spill.Spill(Workspace(tmp_path)), False)
    assert pa.total_allocated_bytes() - before < 10_000 and [*tmp_path.iterdir()] == [path]
    found.spill.release()
    for name in edges:
        texts, codes = found.distinct(name)
        assert len(texts) == len(EDGES) and np.array_equal(np.array(texts.to_pylist(), int)[codes], edges[name])


def test_a_loaded_graph_keeps_no_file_open(folder):
    read(path := folder())
    before = psutil.Process().num_fds()
    dataset = read(path)
    assert psutil.Process().num_fds() <= before and dataset.graph.num_edges


def test_a_full_disk_of_temporary_files_is_named(folder):
    path, limits = folder(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match=f"cannot write {tempfile.gettempdir()}") as caught:
            read(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG


@pytest.mark.parametrize("last", ["n7", " n7 "], ids=["exact", "padded"])
def test_edges_keep_their_order_over_many_blocks(tmp_path, monkeypatch, last):
    monkeypatch.setattr(lines, "_BYTES_AT_ONCE", 2000)
    places = np.r_[np.random.default_rng(0).integers(50, size=(30_000, 2)), [[3, 7]]]
    rows = "".join(f"n{source},n{target}\n" for source, target in places[:-1])
    (path := tmp_path / "edges.csv").write_text(f"source,target\n{rows}n3,{last}")
    ids = [f"n{place}" for place in range(50)]
    assert np.array_equal(read_edges(path, "", ids, "nodes.csv")[1], places.T)
    path.write_text(f"source,target\n{rows}n3,n50\n{rows}")
    with pytest.raises(UserError, match="line 30002: the target 'n50' is not an id"):
        read_edges(path, "", ids, "nodes.csv")
