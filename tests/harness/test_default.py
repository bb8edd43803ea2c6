"""`train` with no options: what it chooses, and what it reports beside its score."""

import io
import json
import re
import shlex
import sys

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from tests.graphs import converted, planted
from thanos_gnn.harness.experiments import default as experiment
from thanos_gnn.harness.experiments.runner import Request
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.harness.training import Checkpoint, dataset_of, default, load_run, resolve, train
from thanos_gnn.harness.training.scoring import Predictor
from thanos_gnn.sampler import StepSizeWarning

BRIEF = {"epochs": 2, "hidden": 4, "device": "cpu"}


@pytest.fixture
def trials(monkeypatch):
    monkeypatch.setattr(default, "_FEW_LABELS", 2000)


def saved(path, **arrays):
    np.savez(path, **planted() | arrays)
    return path


def weights(run):
    return Checkpoint.load(run).trainer["model"]


def test_it_learns_and_prints_options_that_repeat_it(trials, command, small_graph, tmp_path):
    options = "train", "--dataset", small_graph, "--device", "cpu", "--out"
    status, output, errors = command(*options, tmp_path / "run")
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    settings, scores = metrics["settings"], {name: own["test"] for name, own in metrics["baselines"].items()}
    assert status == 0 and (settings["model"], settings["sampler"], settings["history"]) == (
        "residual",
        "uniform",
        True,
    )
    assert metrics["test_score"] > 0.9 and len(metrics["epochs"]) < settings["epochs"] and "warning" not in errors
    assert f"(constant {scores['constant']['accuracy']:.4f}, trees {scores['trees']['accuracy']:.4f})" in output
    assert scores["constant"]["accuracy"] < 0.4 and scores["trees"]["accuracy"] > 0.9

    typed = re.search(r"preset \w+ \(180 training labels; in trials .*\):\n(.*)", errors)[1]
    status, _, errors = command(*options, tmp_path / "again", *shlex.split(typed))
    assert status == 0 and "trials" not in errors
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "again"), rtol=0, atol=0)


def test_test_labels_choose_nothing(trials, tmp_path):
    masks = {f"{part}_mask": np.arange(300) % 5 == place for place, part in enumerate(["train", "val", "test"])}
    y = planted()["y"]
    for name, labels in {"true": y, "wrong": (y + masks["test_mask"]) % 3}.items():
        train(BRIEF | {"dataset": saved(tmp_path / f"{name}.npz", y=labels, **masks)}, tmp_path / name)
    torch.testing.assert_close(weights(tmp_path / "true"), weights(tmp_path / "wrong"), rtol=0, atol=0)


def test_it_finds_one_unusual_neighbour_among_many(tmp_path):
    np.savez(tmp_path / "fraud.npz", **experiment.fraud(0, nodes=3500))
    metrics = train({"dataset": tmp_path / "fraud.npz", "epochs": 25, "device": "cpu"}, tmp_path / "run")
    assert metrics["metric"] == "roc_auc" and metrics["test_score"] > 0.9


@pytest.mark.parametrize("option", [{"sampler": "thanos"}, {"model": "gcn"}, {"eta": 0.1}], ids=str)
def test_an_option_of_the_papers_brings_its_model_and_sampler(option, small_graph, tmp_path):
    settings = train(BRIEF | {"dataset": small_graph} | option, tmp_path)["settings"]
    assert (settings["model"], settings["sampler"], settings["history"]) == ("gcn", "thanos", False)


@pytest.mark.parametrize(
    ("options", "patch", "reason"),
    [
        (["--task", "links"], {}, "history needs the same edges in every batch"),
        ([], {"available_bytes": lambda: 1000}, "GB of memory"),
        ([], {"_LARGE": 10, "_NODES_A_LABEL": 1}, "would pass over 300 nodes"),
    ],
    ids=range(3),
)
def test_where_history_is_ruled_out_it_says_why(options, patch, reason, command, small_graph, tmp_path, monkeypatch):
    for name, value in patch.items():
        monkeypatch.setattr(default, name, value)
    status, _, errors = command("train", "--dataset", small_graph, "--epochs", 1, "--out", tmp_path, *options)
    assert status == 0 and re.search(f"^sampling plainly, as .*{reason}", errors, re.MULTILINE)
    assert not Checkpoint.load(tmp_path).settings.history


def test_a_loaded_run_fills_its_history_before_it_samples(small_graph, tmp_path):
    train(BRIEF | {"dataset": small_graph}, tmp_path)
    run = load_run(tmp_path)
    torch.testing.assert_close(run.sampled_logits(run.task.val), run.exact_logits(run.task.val), atol=0.02, rtol=0)


def test_a_graph_on_disk_gives_the_same_run(tmp_path):
    for name, dataset in {"disk": converted(tmp_path), "memory": tmp_path / "planted.npz"}.items():
        assert train(BRIEF | {"dataset": dataset}, tmp_path / name)["settings"]["history"]
    torch.testing.assert_close(weights(tmp_path / "disk"), weights(tmp_path / "memory"))


@pytest.mark.parametrize("way", [{}, {"model": "gcn"}], ids=str)
def test_test_nodes_are_scored_once(way, small_graph, tmp_path, monkeypatch):
    asked, exact_logits = [], Predictor.exact_logits
    monkeypatch.setattr(
        Predictor, "exact_logits", lambda own, nodes: asked.append(len(nodes)) or exact_logits(own, nodes)
    )
    train(BRIEF | {"dataset": small_graph} | way, tmp_path)
    assert asked == ([60, 60, 120] if way else [120])  # history's own pass serves validation


def test_the_baselines_are_scored_as_the_run_is(tmp_path):
    """The label is a function of the neighbours' mean."""
    graph = dataset_of(resolve(dataset=saved(tmp_path / "graph.npz"))).graph
    sources, targets = graph.edge_index().numpy()
    y = np.bincount(targets, planted()["x"][sources, 7]) / graph.degrees.numpy()
    given = BRIEF | {"model": "gcn", "dataset": saved(tmp_path / "numbers.npz", y=100 + 10 * y), "task": "regression"}
    scores, data = train(given, tmp_path / "numbers")["baselines"], load_run(tmp_path / "numbers").dataset
    assert scores["trees"]["test"]["r2"] > 0.9
    assert scores["constant"]["test"]["mae"] == pytest.approx(
        10 * np.abs(y[data.test] - y[data.train].mean()).mean(), 1e-4
    )

    given |= {"dataset": saved(tmp_path / "several.npz", y=np.stack([y > 0, y > 0.2, y > 9], 1)), "task": "classes"}
    scores = train(given, tmp_path / "several")["baselines"]
    assert scores["trees"]["test"]["micro_f1"] > 0.9 > 0.7 > scores["constant"]["test"]["micro_f1"]


def test_links_are_set_against_popularity(tmp_path):
    random = np.random.default_rng(0)
    edges = np.stack([random.integers(300, size=900), random.integers(10, size=900)])
    given = BRIEF | {"dataset": saved(tmp_path / "hubs.npz", edge_index=edges), "task": "links", "directed": True}
    (name, scores), *others = train(given, tmp_path / "run")["baselines"].items()
    assert name == "popularity" and not others and scores["test"]["roc_auc"] > 0.95


def test_two_classes_are_scored_by_roc_auc(tmp_path):
    given = BRIEF | {"model": "gcn", "dataset": saved(tmp_path / "two.npz", y=planted()["y"] % 2)}
    metrics, run = train(given, tmp_path / "run"), load_run(tmp_path / "run")
    expected = roc_auc_score(run.task.y[run.task.test], run.logits()[run.task.test].diff()[:, 0])
    assert metrics["metric"] == "roc_auc" and metrics["test_score"] == pytest.approx(expected)
    assert metrics["baselines"]["constant"]["test"]["roc_auc"] == 0.5


def test_a_class_that_the_test_nodes_lack_changes_only_what_is_reported(tmp_path):
    y, part = planted()["y"] % 2, np.arange(300) % 4
    masks = {"train_mask": part == 0, "val_mask": part == 1, "test_mask": (part == 2) & (y == 0)}
    found = train(BRIEF | {"dataset": saved(tmp_path / "two.npz", y=y, **masks)}, tmp_path / "run")
    assert (found["metric"], found["criterion"]) == ("accuracy", "roc_auc")
    assert all(found[f"{part}_score"] == found["scores"][part]["accuracy"] for part in ("val", "test"))
    assert found["scores"]["val"]["roc_auc"] == pytest.approx(max(epoch["val_score"] for epoch in found["epochs"]))


def test_an_option_that_only_gat_reads_leaves_history_on(small_graph, tmp_path):
    assert train(BRIEF | {"dataset": small_graph, "attention_dropout": 0.1}, tmp_path)["settings"]["history"]


@pytest.mark.parametrize("eta", [{}, {"eta": 1e-9}], ids=str)
def test_a_named_data_sets_own_step_size_raises_no_warning(eta, recwarn, tmp_path):
    given = BRIEF | {"dataset": "products-shaped", "scale": 0.001, "data_root": tmp_path, "batch_size": 2}
    train(given | {"sampler": "thanos"} | eta, tmp_path / "run")
    assert any(warning.category is StepSizeWarning for warning in recwarn) == bool(eta)


def test_tensorboard_gets_each_epoch_once(command, small_graph, tmp_path, monkeypatch):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = "train", "--dataset", small_graph, "--model", "gcn", "--hidden", 4, "--out", tmp_path, "--resume"
    for more in (("--epochs", 1, "--tensorboard"), ("--epochs", 2), ("--epochs", 3, "--tensorboard")):
        assert command(*options, *more)[0] == 0
    events = reader.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name in ("loss", "val_score", "entropy_ratio"):
        expected = [
            (record["epoch"], pytest.approx(record[name])) for record in Checkpoint.load(tmp_path).history.epochs
        ]
        assert [(event.step, event.value) for event in events.Scalars(name)] == expected
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    status, _, errors = command(*options, "--tensorboard")
    assert status == 2 and "pip install tensorboard" in errors


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_terminal_shows_how_far_a_long_pass_has_come(is_terminal, small_graph, tmp_path, monkeypatch):
    monkeypatch.setattr("thanos_gnn.harness.reporting.console._PATIENCE_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", errors := io.StringIO())
    errors.isatty = lambda: is_terminal
    train(BRIEF | {"dataset": small_graph, "model": "gcn"}, tmp_path)
    assert all((bar in errors.getvalue()) == is_terminal for bar in ("\repoch 1: ", "\rexact pass, layer 1"))


def test_the_experiment_sets_it_beside_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(experiment, "fraud", lambda seed, fraud=experiment.fraud: fraud(seed, 300))
    experiment.run(Request(tmp_path, BRIEF, datasets=[experiment.FRAUD], seeds=1))
    table = read_csv(tmp_path / "default.csv")
    assert table.way.tolist() == list(experiment.WAYS) and (table.constant == 0.5).all()
    assert all(f"{score:.3f}" in (tmp_path / "default.md").read_text() for score in table.test)
