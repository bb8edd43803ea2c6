"""A converted graph is the one that its files give, and trains alike."""

import gzip
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from tests.graphs import converted, planted, planted_tables
from thanos_gnn.harness.datasets import download, edges, load_dataset, memory
from thanos_gnn.harness.datasets.mapped import Ids
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting import console
from thanos_gnn.harness.training import Checkpoint, policy_file
from thanos_gnn.sampler import memory as tables

RUN = ("--hidden", 8, "--batch-size", 64, "--eta", 0.1, "--restart-every", 4)


@pytest.fixture(autouse=True)
def small_runs(monkeypatch):
    """So that a small graph takes many of each."""
    monkeypatch.setattr(tables, "SMALL", 1)
    monkeypatch.setattr(tables, "_BYTES_AT_ONCE", 2000)
    monkeypatch.setattr("thanos_gnn.harness.datasets.tables.lines._BYTES_AT_ONCE", 3000)
    monkeypatch.setattr(edges, "_EDGES_AT_ONCE", 400)
    monkeypatch.setattr(policy_file, "_LENGTH", 1000)
    monkeypatch.setattr("thanos_gnn.harness.datasets.tables.table.ROWS_AT_ONCE", 400)
    monkeypatch.setattr(edges, "_SAMPLES_A_RUN", 8)


def same(folder, source, **options):
    found, expected = load_dataset(folder, folder), load_dataset(source, folder.parent, **options)
    assert (
        found.graph.store.folder == folder and found.schema == expected.schema and found.checksums == expected.checksums
    )
    for name in ("x", "y", "train", "val", "test"):
        assert torch.equal(getattr(found, name), getattr(expected, name))
    assert torch.equal(found.graph.edge_index(), expected.graph.edge_index())
    return found.ids is None if expected.ids is None else list(found.ids) == expected.ids


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "parquet", "parts", "crlf"])
def test_tables_convert_to_what_they_load_as(command, tmp_path, kind):
    towns = [f'Zürich,\n"{node % 3}"' for node in range(300)]
    source = planted_tables(tmp_path / "tables", town=towns, age=[np.nan, 3.5, 7] * 100)
    for file in list(source.iterdir()) if kind != "csv" else ():
        table = pd.read_csv(file)
        file.unlink()
        if kind == "parquet":
            vectors = {"vector": list(np.eye(3)[table.index % 3])} if file.stem == "nodes" else {}
            table.assign(**vectors).to_parquet(file.with_suffix(".parquet"), row_group_size=70)
        elif kind == "parts":
            table = table.assign(shard=table.index % 2, kind=pd.Categorical(["a", "b"])[table.index // 2 % 2])
            table.to_parquet(file.with_suffix(".parquet"), partition_cols=["shard"], index=False)
        elif kind == "crlf":
            table.to_csv(file, index=False, lineterminator="\r\n", encoding="utf-8-sig", sep=";")
        else:
            table.to_csv(file.with_suffix(".csv.gz"), index=False)
    status, output, _ = command("convert", "--dataset", source, "--out", tmp_path / "mapped")
    assert status == 0 and "300 nodes" in output and same(tmp_path / "mapped", source)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mapped", "tables"]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("form", [np.asarray, np.transpose, np.asfortranarray, np.float32])
def test_arrays_convert_to_what_they_load_as(command, tmp_path, form, directed):
    graph = planted()
    listed = np.concatenate([graph["edge_index"], graph["edge_index"][::-1, :500], [[4, 9], [4, 9]]], axis=1)
    np.savez_compressed(
        source := tmp_path / "g.npz", **graph | {"edge_index": form(listed), "x": np.float64(graph["x"])}
    )
    assert command("convert", "--dataset", source, "--out", tmp_path / "mapped", *["--directed"] * directed)[0] == 0
    assert same(tmp_path / "mapped", source, directed=directed)


@pytest.mark.parametrize(("directed", "features"), [(False, True), (True, False), (False, False)])
def test_links_are_held_out_of_a_folder_until_a_model_is_trained(command, tmp_path, directed, features):
    source, folder = planted_tables(tmp_path / "tables"), tmp_path / "mapped"
    if not features:
        (source / "nodes.csv").unlink()
    options = ("--task", "links", "--seed", 3, *["--directed"] * directed)
    assert command("convert", "--dataset", source, *options, "--out", folder)[0] == 0
    found = load_dataset(folder, folder, task="links")
    edges = {*map(tuple, found.graph.edge_index().T.tolist())}
    held_out = found.links[:, torch.cat([found.val, found.test])].T.tolist()
    assert held_out and not any((one, other) in edges or (other, one) in edges for one, other in held_out)
    for schema in (None, found.schema):
        found = load_dataset(folder, folder, task="links", schema=schema)
        expected = load_dataset(source, folder, task="links", schema=schema, seed=3, directed=directed)
        assert (found.checksums, found.graph.fingerprint) == (expected.checksums, expected.graph.fingerprint)
        for name in ("x", "links", "train", "val", "test"):
            assert torch.equal(getattr(found, name), getattr(expected, name))


def test_stored_links_open(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format_3" / "links", tmp_path / "links")
    found = load_dataset(folder, folder, task="links")
    assert found.links[:, found.test].tolist() == [[1, 2], [10, 5]] and found.graph.num_edges == 42
    assert load_dataset(folder, folder, schema=found.schema).graph.num_edges == 48


def test_the_links_of_another_folder_are_refused(command, tmp_path):
    for name, size in (("one", 60), ("other", 90)):
        source = planted_tables(tmp_path / f"{name} tables", size)
        command("convert", "--dataset", source, "--task", "links", "--out", tmp_path / name)
    shutil.copytree(tmp_path / "other" / "all_links", tmp_path / "one" / "all_links", dirs_exist_ok=True)
    schema = load_dataset(tmp_path / "one", tmp_path, task="links").schema
    with pytest.raises(UserError, match="all_links belongs to another graph"):
        load_dataset(tmp_path / "one", tmp_path, schema=schema)


def test_a_named_data_set_converts(command, tmp_path):
    options = ("--dataset", "products-shaped", "--scale", 0.0005, "--data-root", tmp_path)
    assert "(synthetic)" in command("convert", *options, "--out", tmp_path / "mapped")[1]
    assert same(tmp_path / "mapped", "products-shaped", scale=0.0005)


def test_papers100m_is_read_in_ogbs_layout(command, tmp_path, monkeypatch):
    graph, root = planted(), tmp_path / "ogbn_papers100M"
    (root / "raw").mkdir(parents=True), (root / "split/time").mkdir(parents=True)
    np.savez_compressed(root / "raw/data.npz", edge_index=graph["edge_index"], node_feat=graph["x"])
    np.savez(root / "raw/node-label.npz", node_label=np.where(np.arange(300) < 30, graph["y"], np.nan)[:, None])
    for number, part in enumerate(("train", "valid", "test")):
        ids = "\n".join(map(str, range(10 * number, 10 * number + 10)))
        (root / f"split/time/{part}.csv.gz").write_bytes(gzip.compress(ids.encode()))
    options = ("--dataset", "ogbn-papers100M", "--data-root", tmp_path)
    monkeypatch.setattr(memory, "available_bytes", lambda: 1000)
    assert "thanos-gnn convert" in command("inspect", *options)[2]
    assert command("convert", *options, "--out", tmp_path / "mapped")[0] == 0
    found = load_dataset(tmp_path / "mapped", tmp_path)
    assert found.val.tolist() == list(range(10, 20)) and found.y[28:32].tolist() == [1, 2, -1, -1]


@pytest.mark.parametrize(
    ("free", "apart", "cause"),
    [(200e9, False, "226.0 GB"), (230e9, False, "offline"), (100e9, True, "--data-root"), (130e9, True, "offline")],
)
def test_papers100m_is_not_downloaded_unless_it_fits(free, apart, cause, command, tmp_path, monkeypatch):
    """`apart` gives the data root a disk of its own, beside one that is just large enough for converting."""

    def offline(*_):
        raise OSError("offline")

    (root := tmp_path / "root").mkdir()
    monkeypatch.setattr(download, "download", offline)
    monkeypatch.setattr(shutil, "disk_usage", lambda at: SimpleNamespace(free=170e9 if apart and at != root else free))
    if apart:
        monkeypatch.setattr(memory.Workspace, "shares_disk_with", lambda *_: False)
    status, _, error = command(
        "convert", "--dataset", "ogbn-papers100M", "--data-root", root, "--out", tmp_path / "new"
    )
    assert status == 2 and cause in error and error.count("\n") == 1 and list(tmp_path.iterdir()) == [root]


def test_no_graph_is_converted_on_a_disk_without_room(command, small_graph, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    for source in (small_graph, planted_tables(tmp_path / "tables")):
        assert "another disk" in command("convert", "--dataset", source, "--out", tmp_path / "mapped")[2]


def test_each_long_step_of_converting_shows_its_progress(command, small_graph, tmp_path, monkeypatch):
    monkeypatch.setattr(console, "_PATIENCE_SECONDS", 0)
    errors = command("convert", "--dataset", small_graph, "--out", tmp_path / "long")[2]
    assert all(f"{step}: 100%" in errors for step in ("reading x.npy", "sorting the edges", "writing the graph"))
    errors = command("convert", "--dataset", planted_tables(tmp_path / "tables"), "--out", tmp_path / "text")[2]
    assert "reading edges.csv: 100%" in errors


def test_ids_that_point_beyond_their_text_are_refused():
    with pytest.raises(UserError, match="damaged"):
        Ids(np.zeros(4, np.uint8), np.array([0, 2**40, 4])).__arrow_array__()


@pytest.mark.parametrize(("bad", "cause"), [(b"7,ghost", "is not an id"), (b"7,8,9", "3;"), (b"\xff,1", "UTF-8")])
def test_a_fault_far_down_a_table_is_named_by_its_line_and_leaves_nothing(command, tmp_path, bad, cause):
    file = planted_tables(tmp_path / "tables") / "edges.csv"
    lines = file.read_bytes().splitlines()
    file.write_bytes(b"\n".join([*lines[:50], b"", *lines[50:1200], bad, *lines[1200:]]))
    status, _, error = command("convert", "--dataset", file.parent, "--out", tmp_path / "mapped")
    assert status == 2 and "line 1202" in error and cause in error
    assert [path.name for path in tmp_path.iterdir()] == ["tables"]


def test_refusals_name_their_cause(command, tmp_path, small_graph):
    folder, run = converted(tmp_path), ("--out", tmp_path / "run")
    np.savez(tmp_path / "wide.npz", **planted() | {"x": planted()["x"] * 1e5})
    for arguments, cause in [
        (("convert", "--dataset", small_graph, "--out", folder), "not an empty folder"),
        (("train", "--dataset", folder, "--task", "links", *run), "converted for --task classes"),
        (("convert", "--dataset", tmp_path / "wide.npz", "--half", *run), "65504"),
        (("train", "--dataset", folder, "--task", "regression", *run), "converted for --task classes"),
        (("train", "--dataset", folder, "--directed", *run), "mirrored"),
        (("train", "--dataset", folder, "--split", 1, *run), "one split"),
        (("train", "--dataset", folder, "--partition", "--history", *run), "--history needs the whole graph"),
        (("train", "--dataset", folder, "--partition", "--sampler", "cluster", *run), "--sampler cluster needs"),
        (("train", "--dataset", small_graph, "--partition", *run), "needs a folder from"),
    ]:
        status, _, error = command(*arguments)
        assert status == 2 and cause in error, error
    (folder / "indices.npy").unlink()
    assert "indices.npy is missing" in command("inspect", "--dataset", folder)[2]


def losses(run):
    return [epoch["loss"] for epoch in json.loads((run / "metrics.json").read_text())["epochs"]]


def test_a_run_from_disk_is_the_run_in_memory_and_resumes_from_its_policys_file(command, tmp_path):
    source, folder, run = planted_tables(tmp_path / "tables"), tmp_path / "mapped", tmp_path / "run"
    command("convert", "--dataset", source, "--out", folder)
    assert command("train", "--dataset", source, *RUN, "--epochs", 4, "--out", tmp_path / "whole")[0] == 0
    assert command("train", "--dataset", folder, *RUN, "--epochs", 2, "--out", run)[0] == 0
    assert len(Checkpoint.load(run).trainer["sampler"]["policy"]["ranges"]) == 4
    assert command("train", "--out", run, "--resume", "--epochs", 4)[0] == 0
    assert losses(run) == losses(tmp_path / "whole")
    for own in (run, tmp_path / "whole"):
        assert command("predict", "--run", own)[0] == command("embed", "--run", own)[0] == 0
    found, expected = (pd.read_parquet(own / "predictions.parquet") for own in (run, tmp_path / "whole"))
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)

    (stored,) = run.glob("policy-*")
    policy, whole = Checkpoint.load(tmp_path / "whole").trainer["sampler"]["policy"], stored.read_bytes()
    log_weights, fresh = torch.from_numpy(np.load(stored)).split([len(policy["log_weights"]), 300])
    stale = fresh.bool().repeat_interleave(load_dataset(folder, tmp_path).graph.degrees)
    assert torch.equal(log_weights.masked_fill(stale, 0), policy["log_weights"]) and log_weights.any()
    assert torch.equal(fresh.bool(), policy["fresh"])
    for damaged in (whole[:2000] + b"\1" * 500 + whole[2500:], whole[:-4]):
        stored.write_bytes(damaged)
        assert "is damaged" in command("train", "--out", run, "--resume", "--epochs", 5)[2]
    stored.unlink()
    assert "is damaged or missing" in command("train", "--out", run, "--resume", "--epochs", 5)[2]


def test_a_resumed_run_can_leave_its_partition(command, tmp_path):
    run = tmp_path / "run"
    command("train", "--dataset", converted(tmp_path), *RUN, "--partition", "--epochs", 1, "--out", run)
    for epochs, option in ((2, ()), (3, ("--no-partition",))):
        assert command("train", "--out", run, "--resume", "--epochs", epochs, *option)[0] == 0
        assert Checkpoint.load(run).settings.partition == (not option)


@pytest.mark.parametrize("options", [(), ("--history",), ("--model", "gat"), ("--model", "grarf")])
def test_features_in_16_bits_train(command, tmp_path, small_graph, options):
    command("convert", "--dataset", small_graph, "--half", "--out", tmp_path / "mapped")
    assert np.load(tmp_path / "mapped" / "x.npy").dtype == np.float16
    arguments = ("--dataset", tmp_path / "mapped", *RUN, "--lr", 0.05, "--epochs", 5, *options)
    assert command("train", *arguments, "--out", tmp_path / "run")[0] == 0
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["test_score"] > 0.6


def test_another_graph_is_converted_like_the_runs_own(command, tmp_path):
    run, other = tmp_path / "run", planted_tables(tmp_path / "other", num_nodes=90)
    command("train", "--dataset", planted_tables(tmp_path / "tables"), *RUN, "--epochs", 1, "--out", run)
    command("convert", "--dataset", other, "--out", tmp_path / "unlike")
    assert "--like" in command("predict", "--run", run, "--dataset", tmp_path / "unlike")[2]
    assert command("convert", "--dataset", other, "--like", run, "--out", tmp_path / "like")[0] == 0
    for source in (other, tmp_path / "like"):
        assert command("predict", "--run", run, "--dataset", source, "--out", run / source.name)[0] == 0
    pd.testing.assert_frame_equal(*(pd.read_csv(run / name / "predictions.csv") for name in ("other", "like")))
