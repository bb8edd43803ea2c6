"""`--history` and `--sampler agreement`, as a user runs them."""

import json

import numpy as np
import pytest
import torch

from tests.graphs import planted
from thanos_gnn.harness.benchmarks.efficiency import efficiency
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.harness.training import Checkpoint, dataset_of, load_run, resolve

QUICK = ["--hidden", 16, "--lr", 0.02, "--batch-size", 16, "--device", "cpu"]
WAYS = [
    ["--history", "--sampler", "thanos", "--fanouts", "2,2,2"],
    ["--history", "--sampler", "agreement", "--model", "sage"],
    ["--sampler", "agreement", "--model", "gat"],
    ["--history", "--sampler", "thanos", "--model", "gin"],
    ["--history", "--sampler", "thanos", "--model", "gat", "--layers", 3],
    ["--model", "residual", "--sampler", "thanos", "--layers", 4, "--fanouts", 2],
]


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_a_run_learns_resumes_exactly_and_predicts_what_it_scored(way, command, small_graph, tmp_path, monkeypatch):
    monkeypatch.setattr("thanos_gnn.harness.training.trainer.WARM_UP", 20)
    options = "--dataset", small_graph, *QUICK, *way
    command("train", *options, "--epochs", 5, "--out", tmp_path / "whole")
    command("train", *options, "--epochs", 4, "--out", tmp_path / "cut")
    assert command("train", "--resume", "--epochs", 5, "--out", tmp_path / "cut")[0] == 0
    whole, cut = (Checkpoint.load(tmp_path / name) for name in ("whole", "cut"))
    torch.testing.assert_close(whole.trainer["model"], cut.trainer["model"], rtol=0, atol=0)
    result = json.loads((tmp_path / "cut" / "metrics.json").read_text())
    assert result["scores"]["test"]["accuracy"] == result["test_score"] > 0.9
    assert result["epochs"][-1]["entropy_ratio"] < 1

    cut.history.best_model, cut.history.best_sampler = (
        cut.trainer["model"],
        cut.history.best_sampler and cut.trainer["sampler"],
    )
    cut.save(tmp_path / "last")
    trainer = load_run(tmp_path / "last")
    assert (
        trainer.task.score(trainer.exact_logits(trainer.task.val), trainer.task.val)
        == result["epochs"][-1]["val_score"]
    )
    np.savez(tmp_path / "other.npz", **planted(150, seed=1))
    other = load_run(tmp_path / "last", dataset=str(tmp_path / "other.npz"))
    assert (other.logits().argmax(1) == other.task.y).float().mean() > 0.9
    assert (other.sampler.stats()["entropy_ratio"] < 1) == ("agreement" in way)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--history", "--model", "gat", "--attention-dropout", 0.5], "cannot go with --attention-dropout\n"),
        (["--history", "--model", "gcn", "--fanouts", "3"], "at least two --fanouts"),
        (["--no-history", "--layers", 3, "--fanouts", "3"], "--layers 3 needs 3 --fanouts, or --history"),
        (["--history", "--sampler", "cluster"], "cannot go with --sampler cluster\n"),
        (["--history", "--task", "links"], "--history needs the same edges in every batch"),
        (["--sampler", "agreement", "--task", "regression"], "needs classes, so it cannot go with --task regression"),
    ],
)
def test_they_are_refused_by_name_where_they_cannot_apply(options, message, command, small_graph, tmp_path):
    status, _, errors = command("train", "--dataset", small_graph, "--out", tmp_path, *options)
    assert status == 2 and message in errors


def test_the_efficiency_table_counts_every_read(small_graph, no_workers, tmp_path):
    given = {"dataset": str(small_graph), "history": True, "batch_size": 999, "epochs": 2, "device": "cpu"}
    assert efficiency(given, ["gcn"], ["graphsage"], 600, tmp_path)
    row, data = read_csv(tmp_path / "efficiency.csv").iloc[0], dataset_of(resolve(dataset=str(small_graph)))
    assert len(data.train) < row["stored_rows"] == row["feature_nodes"] - 300  # renewing reads all nodes
