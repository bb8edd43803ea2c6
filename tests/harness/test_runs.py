"""A run's files: nothing is lost, and nothing wrong goes unnoticed."""

import errno
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.graphs import planted, planted_tables
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.experiments import runner
from thanos_gnn.harness.reporting.files import replacing
from thanos_gnn.harness.reporting.results import as_text, read_csv, write_csv
from thanos_gnn.harness.training import Checkpoint, load_run, train
from thanos_gnn.harness.training.convert import convert
from thanos_gnn.harness.training.policy_file import load_policy
from thanos_gnn.harness.training.predict import embed, predict
from thanos_gnn.sampler import Graph, ThanosSampler, free_memory

HERE = Path(__file__).parent


@pytest.fixture
def graph(tmp_path):
    return planted_tables(tmp_path / "graph", 60, split=["train", "train", "val", "test"] * 15)


@pytest.fixture
def run(command, graph, tmp_path):
    assert command("train", "--dataset", graph, "--hidden", 4, "--epochs", 1, "--out", tmp_path / "run")[0] == 0
    return tmp_path / "run"


def edit(path, change):
    change(pd.read_csv(path)).to_csv(path, index=False)


CHANGES = {
    "labels": ("nodes.csv", lambda nodes: nodes.assign(label=np.roll(nodes.label, 1))),
    "features": ("nodes.csv", lambda nodes: nodes.assign(x0=nodes.x0.mask(nodes.index == 3, 9))),
    "split": ("nodes.csv", lambda nodes: nodes.assign(split=np.roll(nodes.split, 1))),
    "edges": ("edges.csv", lambda edges: edges[:-20]),
    "labels and features": ("nodes.csv", lambda nodes: nodes.assign(label=nodes.label + 1, x0=nodes.x0 * 2)),
}


@pytest.mark.parametrize("part", CHANGES)
def test_resuming_on_changed_data_names_what_changed(command, graph, run, part):
    stored = (run / "checkpoint.pt").read_bytes()
    edit(graph / CHANGES[part][0], CHANGES[part][1])
    status, _, errors = command("train", "--resume", "--epochs", 2, "--out", run)
    assert status == 2 and f"error: the {part} of" in errors and (run / "checkpoint.pt").read_bytes() == stored


def test_the_same_data_in_another_place_and_form_resumes(command, graph, run, tmp_path):
    (tmp_path / "moved").mkdir()
    for stem in ("nodes", "edges"):
        table = pd.read_csv(graph / f"{stem}.csv", dtype=str)
        table.to_parquet(tmp_path / "moved" / f"{stem}.parquet")
    assert command("train", "--resume", "--epochs", 2, "--dataset", tmp_path / "moved", "--out", run)[0] == 0


def test_any_flipped_bit_is_refused(run):
    whole = (run / "checkpoint.pt").read_bytes()
    assert torch.load(run / "checkpoint.pt", weights_only=True)["format"] == 4
    last = range(8 * len(whole) - 8 * 40, 8 * len(whole))  # where the checksum is, and what says that there is one
    for bit in [*np.random.default_rng(0).integers(8 * len(whole), size=200), *last]:
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        (run / "checkpoint.pt").write_bytes(damaged)
        with pytest.raises(UserError, match="damaged"):
            Checkpoint.load(run)


def test_a_flipped_weight_in_format_1_is_refused(tmp_path):
    whole = bytearray((HERE / "format_1" / "checkpoint.pt").read_bytes())
    weights = next(iter(Checkpoint.load(HERE / "format_1").history.best_model.values()))
    whole[whole.index(weights.numpy().tobytes())] ^= 1
    (tmp_path / "checkpoint.pt").write_bytes(whole)
    with pytest.raises(UserError, match="damaged"):
        Checkpoint.load(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "format_1/tables",
        "format_2",
        "format_2/mapped",
        "format_3/mapped",
        "format_4",
        "format_4/ratings",
        "format_4/dated",
    ],
)
def test_stored_runs_on_tables_and_a_converted_graph_predict_and_resume(command, tmp_path, name):
    """Never regenerate these. Format 1's model has row numbers and a mask among its features, and a class NULL."""
    run = shutil.copytree(HERE / name, tmp_path / "run")
    assert command("predict", "--run", run, "--dataset", run)[0] == 0
    pd.testing.assert_frame_equal(*(pd.read_csv(own / "predictions.csv") for own in (run, HERE / name)), atol=1e-4)
    assert command("train", "--resume", "--out", run, "--dataset", run, "--epochs", 3)[0] == 0
    assert len(Checkpoint.load(run).history.epochs) == 3


def test_pieces_and_ranges_give_the_same_policy():
    """The two stored runs took the same steps."""
    policies = []
    for run in (HERE / "format_2" / "mapped", HERE / "format_3" / "mapped"):
        sampler = ThanosSampler(Graph.open(run), [1, 1])
        sampler.load_state_dict(load_policy(Checkpoint.load(run).trainer["sampler"], sampler, run))
        policies.append(sampler.state_dict()["policy"])
    torch.testing.assert_close(*policies, rtol=0, atol=0)
    assert policies[0]["log_weights"].any() and 0 < policies[0]["fresh"].sum() < 24


def test_predict_holds_a_graph_whole_if_it_has_no_folder_to_partition(command, run):
    status, output, errors = command("predict", "--run", run, "--partition")
    assert status == 0 and "each rank holds all of it" in output + errors


@pytest.mark.parametrize(("verb", "name"), [("predict", "predictions.csv"), ("embed", "embeddings.parquet")])
def test_another_graph_never_overwrites_an_answer(command, graph, run, tmp_path, verb, name):
    other, third = (planted_tables(tmp_path / str(count), count) for count in (30, 45))
    command(verb, "--run", run)
    own = (run / name).read_bytes()
    status, _, errors = command(verb, "--run", run, "--dataset", other)
    assert status == 2 and "--out" in errors
    assert command(verb, "--run", run, "--dataset", shutil.copytree(graph, tmp_path / "copy"))[0] == 0
    for dataset in (other, other, third):
        assert command(verb, "--run", run, "--dataset", dataset, "--out", tmp_path / "out")[0] == 0
    kept = sorted(tmp_path.glob(f"out/**/{Path(name).stem}.parquet"))
    assert (run / name).read_bytes() == own and sorted(len(pd.read_parquet(path)) for path in kept) == [30, 45]


@pytest.mark.parametrize("verb", ["predict", "embed"])
@pytest.mark.parametrize("cause", ["weights", "features"])
def test_outputs_that_are_not_finite_are_an_error(command, graph, run, verb, cause):
    saved = Checkpoint.load(run)
    if cause == "weights":
        saved.history.best_model["stem.bias"].fill_(torch.nan)
    else:
        saved.schema["std"][0] = 1e-300
    saved.save(run)
    status, _, errors = command(verb, "--run", run)
    assert status == 2 and "NaN" in errors and not list(run.glob("*.parquet")) + list(run.glob("*.csv"))


@pytest.mark.parametrize("arguments", [("train", "--resume", "--epochs", 2, "--out"), ("predict", "--run")], ids=str)
def test_a_write_that_fails_gets_one_line_and_leaves_nothing(command, run, arguments):
    command("predict", "--run", run)
    before, limits = {path: path.read_bytes() for path in run.glob("[!.]*")}, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # to the writer, this is a disk that fills up
    try:
        status, _, errors = command(*arguments, run)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and errors.splitlines()[-1].startswith(f"error: [Errno {errno.EFBIG}] cannot write {run}")
    assert {path: path.read_bytes() for path in run.iterdir() if path.name != ".lock"} == before


def test_what_a_killed_writer_left_is_cleared_and_nothing_else(tmp_path):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        pass
    kept = {f".thanos-gnn-{os.getppid()}.a[1].csv", f".thanos-gnn-{ended.pid}.notes.csv", f".{ended.pid}.a[1].csv"}
    for name in (*kept, f".thanos-gnn-{ended.pid}.a[1].csv"):
        (tmp_path / name).touch()
    with replacing(tmp_path / "a[1].csv") as scratch:
        scratch.touch()
    assert {path.name for path in tmp_path.iterdir()} == kept | {"a[1].csv"}


@pytest.mark.parametrize(
    ("membership", "limit", "stat"),
    [
        ("0::/jobs/mine", "jobs/memory.max", "anon"),
        ("5:cpu,memory:/jobs/mine\n0::/", "memory/jobs/mine/memory.limit_in_bytes", "total_rss"),
        ("4:memory:/docker/abc", "memory/memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_limit_of_any_group_above_counts_less_what_it_holds(tmp_path, monkeypatch, membership, limit, stat):
    monkeypatch.setattr(free_memory, "CONTAINER_LIMIT", tmp_path / "memory.max")
    monkeypatch.setattr(free_memory, "MEMBERSHIP", tmp_path / "cgroup")
    free_memory.MEMBERSHIP.write_text(membership)
    (tmp_path / limit).parent.mkdir(parents=True)
    (tmp_path / limit).write_text(f"{10**12 + 1234}\n")
    (tmp_path / limit).with_name("memory.stat").write_text(f"file 5\n{stat} {10**12}\n")
    assert free_memory.available_bytes() == 1234


def test_rows_are_reused_only_for_the_same_code_back_end_and_files(tmp_path, monkeypatch):
    path, ran = tmp_path / "graph.npz", []

    def collect(given=None, **options):
        request = runner.Request(tmp_path, given or {}, **options)
        table = runner.collect(request, "rows", [{"dataset": str(path)}], lambda _: ran.append(1) or [{"n": len(ran)}])
        return table.n.tolist()

    np.savez(path, **planted())
    assert collect() == collect() == [1]
    np.savez(path, **planted(seed=1))
    assert collect() == [2]
    assert collect({"backend": "torch"}) == [3]
    monkeypatch.setattr(runner, "code_checksum", lambda: "newer")
    assert collect({"backend": "torch"}, redraw=True) == [3]
    assert collect({"backend": "torch"}) == [4]
    assert [read_csv(tmp_path / f"previous-{n}" / "rows.csv").n.tolist() for n in (1, 2)] == [[1, 2], [3]]


def test_text_is_never_a_formula_and_numbers_stay(tmp_path):
    formulas, plain = ["=1+1", "@x", "+a", "-a", "-1+2", "\t=1"], ["-1", "+2.5", "-1e-3", "a=b", "'x", ""]
    assert [*map(as_text, formulas + plain)] == [f"'{cell}" for cell in formulas] + plain
    write_csv([{"dataset": "=cmd"}], tmp_path / "rows.csv")
    assert "\n'=cmd," in (tmp_path / "rows.csv").read_text() and read_csv(tmp_path / "rows.csv").dataset[0] == "=cmd"


def test_no_other_answer_or_file_is_overwritten(command, graph, run, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "predictions.csv").write_text("mine")
    for _ in range(2):
        command("predict", "--run", run, "--out", out)
    edit(graph / "nodes.csv", CHANGES["features"][1])
    command("predict", "--run", run, "--out", out)
    command("train", "--dataset", graph, "--hidden", 8, "--epochs", 1, "--out", run)
    command("predict", "--run", run, "--out", out)
    assert len({path.read_text() for path in out.rglob("*.csv")}) == len(list(out.rglob("*.csv"))) == 4


@pytest.mark.parametrize("kind", [str, Path])
def test_every_path_may_be_text_or_a_path(kind, graph, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"nodes": kind("graph/nodes.csv"), "edges": kind("graph/edges.csv"), "data_root": kind("data")}
    train(given | {"hidden": 4, "epochs": 1}, kind("run"))
    Checkpoint.load(kind("run")).save(kind("copy"))
    convert({"dataset": kind("graph")}, kind("mapped"), like=kind("copy"))
    assert torch.equal(load_run(kind("run")).logits(), load_run(kind("copy"), dataset=kind("mapped")).logits())
    assert predict(kind("run")).is_file() and embed(kind("run"), kind("vectors.parquet")).is_file()
    train({"dataset": kind("graph"), "task": "links", "hidden": 4, "epochs": 1}, kind("links"))
    assert len(pd.read_csv(predict(kind("links"), kind("scores.csv"), pairs=kind("graph/edges.csv")))) == 300


def test_a_graph_of_links_is_the_runs_own_whichever_edges_its_features_are_made_from(command, graph, tmp_path):
    edges, run = shutil.copy(graph / "edges.csv", tmp_path), tmp_path / "run"
    assert command("train", "--edges", edges, "--task", "links", "--hidden", 4, "--epochs", 1, "--out", run)[0] == 0
    saved = Checkpoint.load(run)
    saved.checksums["features"] = "those of the training edges"
    saved.save(run)
    assert command("predict", "--run", run)[0] == command("predict", "--run", run, "--edges", edges)[0] == 0
    edit(edges, CHANGES["edges"][1])
    assert "--out" in command("predict", "--run", run, "--edges", edges)[2]


def test_files_for_predict_are_named_from_the_working_folder(command, run, tmp_path, monkeypatch):
    options = "predict", "--run", run, "--nodes", "nodes.csv", "--edges", "edges.csv", "--out", "scored"
    monkeypatch.chdir(tmp_path)
    assert "does not exist" in command(*options)[2]
    monkeypatch.chdir(planted_tables(tmp_path / "later", 30))
    assert command(*options)[0] == 0 and len(pd.read_csv("scored/predictions.csv")) == 30
