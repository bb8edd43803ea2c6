"""Tasks and their metrics. A new one is a class and a line: the loop, checkpoints and `predict` need no more."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

from tests.graphs import planted, planted_tables
from thanos_gnn.harness.training import Checkpoint, dataset_of, load_run, resolve
from thanos_gnn.harness.training.tasks import TASKS, Task
from thanos_gnn.harness.training.tasks.classes import Classes, measures
from thanos_gnn.models.catalog import MODELS
from thanos_gnn.sampler.support import SAMPLERS


class SameClass(Task):
    """An example is a node and a partner, which has its class for every other example."""

    seeds_each, metric, out_channels = 2, "share right", 4

    def seeds(self, examples):
        partners = (examples + 3 + examples % 2) % len(self.y)
        return torch.cat([examples, partners.masked_fill(examples < 0, -1)])

    def products(self, logits):
        return torch.mul(*logits.chunk(2)).sum(1)

    def losses(self, logits, examples):
        return torch.nn.functional.softplus(self.products(logits) * (2 * (examples % 2) - 1))

    def score(self, logits, examples):
        return float(((self.products(logits) > 0) == (examples % 2 == 0)).float().mean())

    def predictions(self, logits):
        return {"like node 0": (logits @ logits[0] > 0).tolist()}


@pytest.mark.parametrize("options", [["--sampler", "vanilla"], ["--sampler", "thanos", "--lookahead", 2]], ids=str)
def test_a_new_task_trains_resumes_and_predicts(options, command, small_graph, tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "pairs", SameClass)
    options = [*options, "--dataset", small_graph, "--hidden", 16, "--lr", 0.02, "--batch-size", 32]
    assert command("train", "--task", "pairs", *options, "--epochs", 3, "--out", tmp_path)[0] == 0
    assert command("train", "--resume", "--epochs", 10, "--out", tmp_path)[0] == 0
    assert command("predict", "--run", tmp_path)[0] == 0
    result = metrics_of(tmp_path)
    assert result["metric"] == "share right" and result["scores"]["test"]["share right"] == result["test_score"] > 0.85
    assert (pd.read_csv(tmp_path / "predictions.csv")["like node 0"] == (planted()["y"] == 0)).mean() > 0.75


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


@pytest.fixture
def rare(tmp_path):
    """Synthetic: a third of the nodes are fraud, and the name of that class sorts first."""
    return planted_tables(tmp_path / "graph", label=np.where(planted()["y"] == 0, "fraud", "ok"))


def test_scores_are_scikit_learns_of_the_probabilities(command, rare, tmp_path):
    command("train", "--dataset", rare, "--hidden", 8, "--epochs", 8, "--lr", 0.01, "--out", tmp_path)
    assert command("predict", "--run", tmp_path, "--probabilities")[0] == 0
    rows, result = pd.read_csv(tmp_path / "predictions.csv"), metrics_of(tmp_path)
    assert (rows.probability_fraud + rows.probability_ok).tolist() == pytest.approx([1] * 300)
    data = load_run(tmp_path).dataset
    for part in ("val", "test"):
        ids = getattr(data, part).numpy()
        true, said, chance = data.y[ids] == 0, rows.prediction[ids] == "fraud", rows.probability_fraud[ids]
        assert result["scores"][part] == pytest.approx(
            {
                "accuracy": metrics.accuracy_score(true, said),
                "macro_f1": metrics.f1_score(true, said, average="macro"),
                "micro_f1": metrics.accuracy_score(true, said),
                "roc_auc": metrics.roc_auc_score(true, chance),
                "average_precision": metrics.average_precision_score(true, chance),
            }
        )
        assert result[f"{part}_score"] == result["scores"][part]["roc_auc"]
    assert result["metric"] == result["criterion"] == "roc_auc"
    assert result["scores"]["val"]["roc_auc"] == max(epoch["val_score"] for epoch in result["epochs"])


def test_rankings_of_many_classes_leave_out_those_that_are_absent():
    logits, y = torch.randn(60, 4, generator=torch.Generator().manual_seed(0)), torch.arange(60) % 3
    hot, chances = torch.eye(4)[y], logits.softmax(1)
    assert measures(logits, y)["roc_auc"]() == pytest.approx(metrics.roc_auc_score(hot[:, :3], chances[:, :3]))
    several = measures(logits, hot)
    assert several["average_precision"]() == pytest.approx(metrics.average_precision_score(hot[:, :3], logits[:, :3]))
    assert "accuracy" not in several and "roc_auc" not in measures(logits, y * 0)


@pytest.mark.parametrize("y", [[0] * 9 + [1] * 3, [[1, 0]] * 9 + [[0, 1]] * 2 + [[1, 1]]], ids=["single", "several"])
def test_balanced_weights_leave_no_gain_in_favouring_the_common_class(y, tmp_path):
    masks = {f"{part}_mask": np.arange(36) // 12 == i for i, part in enumerate(("train", "val", "test"))}
    np.savez(tmp_path / "g.npz", x=np.ones((36, 1)), edge_index=[[0], [1]], y=y * 3, **masks)
    slopes = {}
    for weights in ("none", "balanced"):
        settings = resolve(dataset=str(tmp_path / "g.npz"), class_weights=weights)
        task, bias = Classes(dataset_of(settings), settings, "cpu"), torch.zeros(2, requires_grad=True)
        loss = task.losses(bias.expand(12, 2), task.train).mean()
        slopes[weights] = torch.autograd.grad(loss, bias)[0].abs().max()
        assert loss.item() == pytest.approx(np.log(2))
    assert slopes["balanced"] < 1e-6 and slopes["none"] > 0.1


def test_the_metric_chooses_the_epoch_and_patience_ends_the_run(command, rare, tmp_path):
    options = "--dataset", rare, "--hidden", 8, "--lr", 0.05, "--metric", "macro-f1", "--out", tmp_path
    assert "stopped" in command("train", *options, "--patience", 3, "--epochs", 99)[2]
    result = metrics_of(tmp_path)
    assert len(result["epochs"]) == result["best_epoch"] + 3 < 99
    assert (result["metric"], result["test_score"]) == ("macro_f1", result["scores"]["test"]["macro_f1"])
    command("train", "--resume", "--out", tmp_path)
    assert metrics_of(tmp_path) == result
    command("train", "--resume", "--out", tmp_path, "--patience", 4)
    assert len(metrics_of(tmp_path)["epochs"]) > len(result["epochs"])


def test_tolokers_as_published_is_ranked_well(command, data_root, tmp_path):
    path = data_root / "heterophilous" / "tolokers" / "raw" / "tolokers.npz"
    options, scores = ("--dataset", path, "--model", "sage", "--hidden", 64, "--lr", 0.01, "--epochs", 15), []
    for seed in range(3):  # a change in rounding alone moves one run's score by 0.005
        command("train", *options, "--seed", seed, "--out", out := tmp_path / str(seed))
        scores.append(metrics_of(out)["scores"]["test"]["roc_auc"])
    assert np.mean(scores) >= 0.78


def prices(folder):
    """Synthetic: a price far from 0 that follows the class, which neighbours show better than a node does."""
    label = 1e9 + 500.0 * planted()["y"] + np.random.default_rng(0).normal(0, 50, 300)
    return planted_tables(folder, label=np.where(np.arange(300) < 10, np.nan, label)), label


def test_regression_is_in_the_users_units_and_gains_from_edges(command, tmp_path):
    graph, label = prices(tmp_path / "graph")
    (tmp_path / "none.csv").write_text("source,target\n")
    options = (
        "--dataset",
        graph,
        "--task",
        "regression",
        "--hidden",
        16,
        "--lr",
        0.02,
        "--batch-size",
        64,
        "--epochs",
        12,
    )
    command("train", *options, "--out", tmp_path / "with")
    command("train", *options, "--out", tmp_path / "without", "--edges", tmp_path / "none.csv")
    result, without = metrics_of(tmp_path / "with"), metrics_of(tmp_path / "without")
    assert 50 < result["test_score"] < 0.6 * without["test_score"] and result["scores"]["test"]["r2"] > 0.8
    assert result["val_score"] == min(epoch["val_score"] for epoch in result["epochs"])
    command("predict", "--run", tmp_path / "with")
    errors = (pd.read_csv(tmp_path / "with" / "predictions.csv").prediction - label).abs()
    assert errors[load_run(tmp_path / "with").dataset.test.numpy()].mean() == pytest.approx(
        result["scores"]["test"]["mae"]
    )


@pytest.mark.parametrize("sampler", [name for name in SAMPLERS if name != "agreement"])
@pytest.mark.parametrize("task", ["regression", "links"])
def test_every_task_resumes_exactly_and_predicts_with_every_sampler(task, sampler, command, tmp_path):
    options = "--dataset", prices(tmp_path / "graph")[0], "--task", task, "--sampler", sampler, "--hidden", 8
    command("train", *options, "--epochs", 2, "--out", tmp_path / "whole")
    command("train", *options, "--epochs", 1, "--out", tmp_path / "cut")
    command("train", "--resume", "--epochs", 2, "--out", tmp_path / "cut")
    whole, cut = (Checkpoint.load(tmp_path / name).trainer["model"] for name in ("whole", "cut"))
    torch.testing.assert_close(whole, cut, rtol=0, atol=0)
    assert command("predict", "--run", tmp_path / "cut")[0] == 0


@pytest.mark.parametrize("model", MODELS)
def test_embed_writes_the_layer_that_the_logits_come_from(model, command, rare, tmp_path):
    command("train", "--dataset", rare, "--model", model, "--hidden", 12, "--epochs", 1, "--out", tmp_path)
    assert command("embed", "--run", tmp_path)[0] == 0
    table, trainer = pd.read_parquet(tmp_path / "embeddings.parquet"), load_run(tmp_path)
    assert table.pop("id").tolist() == trainer.dataset.ids and table.shape == (300, 12)
    hidden, network = torch.tensor(table.to_numpy()), trainer.model.eval()
    if model == "grarf":
        logits = network.evaluator.second(hidden)
    elif model == "residual":
        logits = network.head(hidden)
    else:
        with network._exactly(trainer.graph, "auto", None) as exact:
            logits = exact.through(network.layers[-network.hops_per_layer :], hidden, after=network.readout)
    torch.testing.assert_close(logits, trainer.logits())


@pytest.mark.parametrize(("task", "metric"), [("regression", "r2"), ("links", "roc_auc")])
def test_compare_takes_every_task(task, metric, command, tmp_path):
    options = "--task", task, "--epochs", 1, "--hidden", 4, "--seeds", 2, "--batch-size", 2000, "--out", tmp_path
    status, table, _ = command("compare", "--dataset", prices(tmp_path / "graph")[0], *options)
    assert status == 0 and f"test {metric} in percent" in " ".join(table.split())


def test_inspect_prints_what_train_begins_with(command, rare, tmp_path):
    status, printed, errors = command("inspect", "--dataset", rare)
    assert (status, errors) == (0, "") and "300 nodes" in printed and "fraud" in printed
    assert command("train", "--dataset", rare, "--epochs", 1, "--out", tmp_path)[2].startswith(printed)
