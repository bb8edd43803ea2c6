"""GRARF and its baselines, as a user trains them."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.graphs import planted
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training import build_trainer, fit
from thanos_gnn.harness.training.checkpoint import Checkpoint
from thanos_gnn.harness.training.grarf import BELIEFS_EVERY
from thanos_gnn.harness.training.predict import load_run
from thanos_gnn.harness.training.presets import dataset_of, resolve

QUICK = ["--hidden", 16, "--batch-size", 64, "--device", "cpu"]
CENTRES, BRANCHES, CLASSES = 500, 4, 4


def spiders(path):
    """Each centre has four legs of three nodes. The only node that shows its class lies two or three hops
    along one leg, and the first feature marks that leg. All else is noise, so no first step is rewarded."""
    rng = np.random.default_rng(0)
    legs = CENTRES + np.arange(CENTRES * BRANCHES * 3).reshape(CENTRES, BRANCHES, 3)
    centres = np.arange(CENTRES)
    inner = np.concatenate([np.broadcast_to(centres[:, None, None], (CENTRES, BRANCHES, 1)), legs[..., :2]], axis=2)
    x = rng.normal(0, 0.3, (CENTRES + legs.size, 1 + CLASSES)).astype(np.float32)
    y = np.full(len(x), -1)
    y[centres] = rng.integers(CLASSES, size=CENTRES)
    marked = legs[centres, rng.integers(BRANCHES, size=CENTRES)]
    informative = marked[centres, rng.integers(1, 3, size=CENTRES)]
    x[marked, 0] += 2
    x[informative, 1 + y[centres]] += 4
    np.savez(path, x=x, y=y, edge_index=np.stack([inner.ravel(), legs.ravel()]))
    return torch.from_numpy(informative)


def trainer_for(path, change=lambda dataset: dataset, **given):
    settings = resolve(**{"model": "grarf", "hidden": 16, "batch_size": 64, "device": "cpu"} | given, dataset=str(path))
    return build_trainer(change(dataset_of(settings)), settings)


def test_learned_fields_beat_random_ones_by_ten_points(tmp_path):
    informative = spiders(tmp_path / "spiders.npz")
    scores, found = {}, {}
    for field in ("learned", "random"):
        options = {"max_field_size": 3, "node_vector": "raw", "dropout": 0.0, "epochs": 30}
        trainer = trainer_for(tmp_path / "spiders.npz", field=field, **options)
        scores[field] = fit(trainer, score_every=30).best["test_score"]
        fields = trainer.fields(trainer.dataset.test)
        assert (fields >= 0).all()
        found[field] = (fields == informative[trainer.dataset.test, None]).any(1).float().mean()
    assert scores["learned"] >= scores["random"] + 0.10
    assert found["learned"] > 0.8 > 0.3 > found["random"]


def with_several_labels(path):
    arrays = planted()
    y = np.eye(arrays["y"].max() + 1)[arrays["y"]]
    np.savez(path, **arrays | {"y": np.column_stack([y, y[:, 0] + y[:, 1]]).astype(np.float32)})
    return path


@pytest.mark.parametrize(("several", "field"), [(False, "learned"), (True, "learned"), (True, "agreement")])
def test_validation_and_test_labels_change_no_weight(several, field, small_graph, tmp_path):
    path = with_several_labels(tmp_path / "several.npz") if several else small_graph

    def weights(*parts):
        def relabel(dataset):
            y = dataset.y.clone()
            for part in parts:
                ids = getattr(dataset, part)
                y[ids] = y[ids].roll(1, dims=0)
            assert torch.equal(y, dataset.y) == (not parts)
            return replace(dataset, y=y)

        trainer = trainer_for(path, relabel, epochs=2, field=field)
        fit(trainer)
        return torch.nn.utils.parameters_to_vector(trainer.model.parameters())

    original = weights()
    assert torch.equal(weights("val", "test"), original)
    assert not torch.equal(weights("train"), original)


def test_resuming_is_bit_for_bit(command, tmp_path):
    """With a hub, and past an update of the target network."""
    nodes = 330
    arrays = planted(nodes)
    spokes = np.stack([np.zeros(nodes, int), np.arange(nodes)])
    np.savez(tmp_path / "hub.npz", **arrays | {"edge_index": np.hstack([arrays["edge_index"], spokes])})
    options = ["train", "--dataset", tmp_path / "hub.npz", "--model", "grarf", "--input-dropout", 0.1, *QUICK]
    command(*options, "--epochs", 9, "--out", tmp_path / "whole")
    command(*options, "--epochs", 7, "--out", tmp_path / "parts")
    stopped = Checkpoint.load(tmp_path / "parts").trainer["steps"]
    assert stopped > 20 and stopped % 20
    assert command("train", "--resume", "--epochs", 9, "--out", tmp_path / "parts")[0] == 0
    whole, parts = (Checkpoint.load(tmp_path / name).trainer for name in ("whole", "parts"))
    for name in ("model", "q_learning", "steps"):
        torch.testing.assert_close(whole[name], parts[name], rtol=0, atol=0)


@pytest.mark.parametrize("several", [False, True])
def test_a_run_predicts_and_gives_fields_on_its_own_graph_and_another(several, command, small_graph, tmp_path):
    path = with_several_labels(tmp_path / "several.npz") if several else small_graph
    run = tmp_path / "run"
    command("train", "--dataset", path, "--model", "grarf", "--max-field-size", 3, "--epochs", 4, "--out", run, *QUICK)
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test_score"] > 0.85 and metrics["metric"] == ("micro-f1" if several else "accuracy")
    trainer = load_run(run)
    fields = trainer.fields([5, 9])
    assert fields.shape == (2, 4) and fields[:, 0].tolist() == [5, 9] and (fields >= 0).all()
    torch.testing.assert_close(trainer.model.evaluate(trainer.prepared, fields), trainer.logits()[[5, 9]])

    np.savez(tmp_path / "tiny.npz", x=planted()["x"][:2], edge_index=np.array([[0], [1]]))
    assert command("predict", "--run", run, "--dataset", tmp_path / "tiny.npz")[0] == 0
    assert len((run / "predictions.csv").read_text().splitlines()) == 3


def test_agreement_resumes_between_renewals_and_its_run_predicts_and_embeds(
    command, small_graph, tmp_path, monkeypatch
):
    monkeypatch.setattr("thanos_gnn.harness.training.grarf.PRETRAINING_STEPS", 1)
    options = ["train", "--dataset", small_graph, "--model", "grarf", "--field", "agreement", *QUICK]
    command(*options, "--epochs", 8, "--out", tmp_path / "whole")
    command(*options, "--epochs", 3, "--out", tmp_path / "parts")
    stopped = Checkpoint.load(tmp_path / "parts").trainer
    assert stopped["steps"] < BELIEFS_EVERY
    assert command("train", "--resume", "--epochs", 8, "--out", tmp_path / "parts")[0] == 0
    whole, parts = (Checkpoint.load(tmp_path / name).trainer for name in ("whole", "parts"))
    assert not torch.equal(stopped["beliefs"], parts["beliefs"])
    for name in ("model", "beliefs"):
        torch.testing.assert_close(whole[name], parts[name], rtol=0, atol=0)

    trainer = load_run(tmp_path / "parts")
    hidden, logits = trainer.hidden_and_logits()
    torch.testing.assert_close(trainer.model.evaluator.second(hidden), logits)
    y, fields = trainer.task.y, trainer.fields(trainer.dataset.test)
    assert (y[fields[:, 1:]] == y[fields[:, :1]]).float().mean() > 0.95


def test_training_nodes_without_neighbours_still_train(tmp_path):
    np.savez(tmp_path / "bare.npz", **planted() | {"edge_index": np.zeros((2, 0), int)})
    trainer = trainer_for(tmp_path / "bare.npz", epochs=2)
    history = fit(trainer)
    assert history.epochs[-1]["loss"] < np.log(trainer.dataset.num_classes)
    assert trainer.fields([3]).tolist() == [[3, -1, -1]]


def test_feature_nodes_include_what_the_constructor_reads(small_graph):
    read = {
        field: fit(trainer_for(small_graph, field=field, batch_size=8, epochs=1)).best["feature_nodes"]
        for field in ("learned", "random", "none")
    }
    assert read["none"] <= 8 < read["random"] <= 3 * 8 < read["learned"] / 2


def test_bench_gives_one_row(command, small_graph, tmp_path):
    status, *_ = command("bench", "--dataset", small_graph, "--models", "grarf", "--epochs", 1, "--out", tmp_path)
    with (tmp_path / "efficiency.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert (status, row["model"], row["sampler"], row["status"]) == (0, "grarf", "fields", "ok")
    assert all(float(row[name]) > 0 for name in ("feature_nodes", "rss_peak_gb", "epoch_seconds"))


@pytest.mark.parametrize("model", ["sage", "gin", "mixhop"])
def test_baselines_learn_and_predict(model, command, small_graph, tmp_path):
    command("train", "--dataset", small_graph, "--model", model, "--epochs", 6, "--lr", 0.02, "--out", tmp_path, *QUICK)
    assert json.loads((tmp_path / "metrics.json").read_text())["test_score"] > 0.9
    assert command("predict", "--run", tmp_path)[0] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model", "grarf", "--field", "wide"], "learned, random, none"),
        (["--model", "grarf", "--node-vector", "gcn"], "sage, raw"),
        (["--model", "grarf", "--dropout", 1], "dropout"),
        (["--model", "grarf", "--constructor-lr", 1e30], "lower --constructor-lr"),
        (["--model", "grarf", "--field", "agreement", "--task", "regression"], "use --field learned"),
        (["--model", "mixhop", "--fanouts", "3,3,3"], "2 --fanouts a layer"),
    ],
)
def test_mistakes_get_one_line(options, cause, command, small_graph, tmp_path):
    status, _, errors = command("train", "--dataset", small_graph, "--out", tmp_path, *options, *QUICK)
    assert status == 2 and cause in errors.splitlines()[-1]


def test_several_processes_are_refused(small_graph):
    settings = resolve(dataset=str(small_graph), model="grarf")
    with pytest.raises(UserError, match="needs a single process, so it cannot go with torchrun"):
        build_trainer(dataset_of(settings), settings, group=object())
