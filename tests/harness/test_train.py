"""`train` and `predict`, as a user runs them."""

import csv
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.graphs import planted
from thanos_gnn.harness.training import build_trainer
from thanos_gnn.harness.training.checkpoint import Checkpoint
from thanos_gnn.harness.training.presets import dataset_of, resolve

QUICK = ["--hidden", 16, "--lr", 0.02, "--batch-size", 64, "--device", "cpu"]
FORMAT_1 = Path(__file__).parent / "format_1"


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def predictions(run):
    with (run / "predictions.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("model", ["gcn", "gat"])
@pytest.mark.parametrize("sampler", ["vanilla", "graphsage", "bandit", "thanos", "thanos-depround"])
def test_every_model_learns_with_every_sampler(model, sampler, command, small_graph, tmp_path):
    options = ["--model", model, "--sampler", sampler, "--epochs", 6, *QUICK]
    status, _, progress = command("train", "--dataset", small_graph, "--out", tmp_path, *options)
    result = metrics(tmp_path)
    assert status == 0 and result["test_score"] > 0.9 and result["backend"] == "numba"
    assert result["val_score"] == max(epoch["val_score"] for epoch in result["epochs"])
    assert ("entropy" in progress) == (sampler not in ("vanilla", "graphsage"))


@pytest.mark.slow
def test_cora_reaches_its_usual_score_with_and_without_sampling(command, data_root, tmp_path):
    scores = {}
    for sampler in ("vanilla", "thanos"):
        command("train", "--dataset", "cora", "--data-root", data_root, "--sampler", sampler, "--out", tmp_path)
        scores[sampler] = metrics(tmp_path)["test_score"]
    assert scores["vanilla"] >= 0.79 and abs(scores["thanos"] - scores["vanilla"]) <= 0.02


def test_a_run_killed_while_saving_resumes_to_the_same_bits(command, small_graph, tmp_path):
    options = ["train", "--dataset", small_graph, "--epochs", 5, "--restart-every", 4, *QUICK]
    program = """
import os, signal, torch
from thanos_gnn.harness.cli import main
save = torch.save
def dying(stored, file):
    if len(stored["history"]["epochs"]) == 3:
        file.write(b"half a checkpoint"), file.flush(), os.kill(os.getpid(), signal.SIGKILL)
    save(stored, file)
torch.save = dying
main()
"""
    killed = subprocess.run([sys.executable, "-c", program, *map(str, options), "--out", tmp_path / "killed"])
    assert killed.returncode == -signal.SIGKILL
    assert "resuming after epoch 2" in command("train", "--resume", "--out", tmp_path / "killed")[2]
    assert not list(tmp_path.glob("killed/.*.pt"))
    command(*options, "--out", tmp_path / "whole")
    resumed, whole = (Checkpoint.load(tmp_path / name) for name in ("killed", "whole"))
    for state in (resumed.trainer, whole.trainer):
        del state["sampler"]["graph"]
    torch.testing.assert_close(resumed.trainer, whole.trainer, rtol=0, atol=0)
    torch.testing.assert_close(resumed.history.best_model, whole.history.best_model, rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_checkpoint_of_format_1_predicts_and_resumes(backend, command, tmp_path):
    """Never regenerate these files: they stand for what users have stored."""
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    moved = ["--dataset", run / "graph.npz", "--backend", backend, "--device", "cpu"]
    assert command("predict", "--run", run, *moved)[0] == 0
    for now, then in zip(predictions(run), predictions(FORMAT_1), strict=True):
        assert now["prediction"] == then["prediction"]
        assert float(now["confidence"]) == pytest.approx(float(then["confidence"]), abs=1e-4)
    assert command("train", "--resume", "--out", run, "--epochs", 4, *moved)[0] == 0
    assert metrics(run)["epochs"][:3] == Checkpoint.load(FORMAT_1).history.epochs
    assert metrics(run)["epochs"][3]["updates"] == 4


def test_a_new_run_sets_the_old_one_aside(command, small_graph, tmp_path):
    for epochs in (1, 2):
        command("train", "--dataset", small_graph, "--out", tmp_path, "--epochs", epochs, *QUICK)
    assert [len(Checkpoint.load(run).history.epochs) for run in (tmp_path / "previous-1", tmp_path)] == [1, 2]


@pytest.mark.parametrize("labels", [["cat", "dog, big", "=1+1"], ["a|b", "b|c", "c"]], ids=["single", "several"])
def test_predictions_use_the_users_own_ids_and_labels(labels, command, tmp_path):
    graph = planted()
    ids = ["007", "NA", 'say "é", twice', "@x", "-5", *(f"n{i}" for i in range(5, 300))]
    truth = [labels[y] for y in graph["y"]]
    nodes = [[ids[i], "" if i < 10 else truth[i], *graph["x"][i]] for i in range(300)]
    files = {
        "nodes.csv": [["id", "label", *"stuvwxyz"], *nodes],
        "edges.csv": [["source", "target"], *([ids[s], ids[t]] for s, t in graph["edge_index"].T)],
    }
    for name, rows in files.items():
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
    command("train", "--dataset", tmp_path, "--out", tmp_path / "run", "--epochs", 15, *QUICK)
    assert command("predict", "--run", tmp_path / "run")[0] == 0
    rows = pd.read_parquet(tmp_path / "run" / "predictions.parquet").to_dict("records")
    assert [row["id"] for row in rows] == ids
    shown = {"=1+1": "'=1+1", "@x": "'@x"}
    assert [[row["id"], row["prediction"]] for row in predictions(tmp_path / "run")] == [
        [shown.get(cell, cell) for cell in (row["id"], row["prediction"])] for row in rows
    ]
    assert np.mean([row["prediction"] == label for row, label in zip(rows, truth, strict=True)]) > 0.9
    assert all(1 / 3 <= float(row["confidence"]) <= 1 for row in rows)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--model", "gnc"], "gcn"),
        (["--sampler", "x"], "thanos"),
        (["--fanouts", "3;3"], "--fanouts"),
        (["--fanouts", "3,-2"], "-2"),
        (["--fanouts", f"3,{10**20}"], "--fanouts must be below"),
        (["--batch-size", 10**20], "--batch-size must be below"),
        (["--hidden", 10**20], "--hidden must be below"),
        (["--sampler", "cluster", "--parts-per-batch", 10**20], "--parts-per-batch must be below"),
        (["--seed", 2**32], "--seed must be below"),
        (["--gamma", 2], "gamma"),
        (["--epochs", 0], "--epochs"),
        (["--epochs", "many"], "--epochs"),
        (["--dropout", 1], "dropout"),
        (["--device", "gpu"], "gpu"),
        (["--backend", "cuda"], "numba"),
        (["--model", "gat", "--heads", 3], "heads"),
        (["--model", "gat", "--exact-first-layer"], "cannot go with --model gat"),
        (["--lr", 1e30], "--lr"),
        (["--metric", "rmse"], "macro_f1"),
        (["--class-weights", "even"], "balanced"),
        (["--task", "links", "--class-weights", "balanced"], "--class-weights"),
        (["--time-column", "day"], "--task links"),
        (["--split", 1], "--split"),
        (["--colour"], "--colour"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(options, names, command, small_graph, tmp_path):
    status, _, errors = command("train", "--dataset", small_graph, "--out", tmp_path, *options)
    last = errors.splitlines()[-1]
    assert status == 2 and last.startswith("error: ") and names in last and "Traceback" not in errors


@pytest.mark.parametrize("model", ["gcn", "gat", "grarf"])
def test_a_model_that_cannot_fit_is_refused_before_it_is_built(model, command, small_graph, tmp_path, monkeypatch):
    monkeypatch.setattr("thanos_gnn.harness.training.placement.available_bytes", lambda: 10**7)
    options = "--model", model, "--hidden", 100_000, "--out", tmp_path / "run"
    status, _, errors = command("train", "--dataset", small_graph, *options)
    assert status == 2 and errors.startswith("error: the model needs") and errors.endswith("lower --hidden\n")


def test_resuming_something_else_is_refused_and_keeps_the_checkpoint(command, small_graph, tmp_path):
    command("train", "--dataset", small_graph, "--out", tmp_path, "--epochs", 1, *QUICK)
    stored = (tmp_path / "checkpoint.pt").read_bytes()
    np.savez(tmp_path / "other.npz", **planted(seed=1))
    for options, names in ((["--hidden", 8], "--hidden 16"), (["--dataset", tmp_path / "other.npz"], "another graph")):
        status, _, errors = command("train", "--resume", "--out", tmp_path, *options)
        assert status == 2 and names in errors
    assert (tmp_path / "checkpoint.pt").read_bytes() == stored
    (tmp_path / "checkpoint.pt").write_bytes(stored[:500])
    assert "damaged" in command("predict", "--run", tmp_path)[2]


def test_a_data_set_brings_the_papers_settings_unless_overridden():
    def policy(**given):
        settings = resolve(**given)
        return settings.gamma, settings.eta, settings.restart_every

    assert policy(dataset="squirrel") == (0.2, 0.01, 500)
    assert policy(dataset="squirrel", model="gat", gamma=0.3) == (0.3, 0.1, 500)
    assert policy(dataset="products-shaped") == (0.2, 0.1, 10000)
    assert policy(dataset="products-shaped", sampler="bandit")[:2] == (0.4, 0.01)
    assert resolve(dataset="my/graph").reward == "normalized"


def test_a_long_epoch_draws_ahead_and_still_resumes_exactly(command, small_graph, tmp_path):
    def lookahead(batch_size, **given):
        settings = resolve(dataset=str(small_graph), batch_size=batch_size, device="cpu", **given)
        return build_trainer(dataset_of(settings), settings).lookahead

    assert (lookahead(1), lookahead(2), lookahead(1, lookahead=1)) == (3, 1, 1)
    options = ["--dataset", small_graph, *QUICK, "--sampler", "thanos", "--batch-size", 1]
    command("train", *options, "--epochs", 2, "--out", tmp_path / "whole")
    command("train", *options, "--epochs", 1, "--out", tmp_path / "resumed")
    command("train", "--resume", "--epochs", 2, "--out", tmp_path / "resumed")
    whole, resumed = ([epoch["loss"] for epoch in metrics(tmp_path / run)["epochs"]] for run in ("whole", "resumed"))
    assert len(whole) == 2 and whole == resumed
