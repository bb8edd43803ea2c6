"""On pure noise, every task scores at chance on held-out data, however well it fits what it trains on."""

import numpy as np
import pandas as pd
import pytest

from thanos_gnn.harness.training import train
from thanos_gnn.harness.training.tasks import TASKS
from thanos_gnn.harness.training.tasks.links import Links

NODES = 3000
LABELS = {
    "two classes": ("classes", lambda random: random.integers(2, size=NODES)),
    "five classes": ("classes", lambda random: random.choice(list("abcde"), NODES)),
    "several labels": (
        "classes",
        lambda random: ["|".join(random.permutation(list("abcd"))[:2]) for _ in range(NODES)],
    ),
    "numbers": ("regression", lambda random: random.normal(size=NODES)),
}


def noise(folder, label=None):
    """Synthetic. Like a real export it has repeated and reversed edges, which must not cross the split."""
    random = np.random.default_rng(0)
    edges = pd.DataFrame(random.integers(NODES, size=(2 * NODES, 2)), columns=["source", "target"])
    edges = pd.concat([edges, edges[::2], edges[::3].rename(columns={"source": "target", "target": "source"})])
    edges.assign(day=random.integers(365, size=len(edges))).to_csv(folder / "edges.csv", index=False)
    if label is not None:
        nodes = pd.DataFrame(random.normal(size=(NODES, 16))).add_prefix("x").assign(label=label(random))
        nodes.to_csv(folder / "nodes.csv", index_label="id")
    return {"dataset": str(folder), "epochs": 5, "device": "cpu"}


def test_every_task_is_tried():
    assert {task for task, _ in LABELS.values()} | {"links"} == set(TASKS)


@pytest.mark.parametrize(("task", "label"), LABELS.values(), ids=LABELS)
def test_random_labels_score_at_chance(tmp_path, task, label):
    scores = train(noise(tmp_path, label) | {"task": task}, tmp_path / "run")["scores"]["test"]
    assert scores["r2"] < 0.02 if task == "regression" else scores["roc_auc"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("given", [{}, {"directed": True}, {"time_column": "day"}], ids=str)
@pytest.mark.parametrize("label", [None, LABELS["numbers"][1]], ids=["edges alone", "features"])
def test_random_links_score_at_chance(tmp_path, label, given):
    metrics = train(noise(tmp_path, label) | {"task": "links"} | given, tmp_path / "run")
    assert metrics["test_score"] == pytest.approx(0.5, abs=0.06)


def test_the_same_noise_shows_a_leak(tmp_path, monkeypatch):
    """Links that carried messages are scored in place of the held-out ones."""
    start = Links.start_epoch

    def leaking(task, key):
        task.test = task.train[::8]
        start(task, key)

    monkeypatch.setattr(Links, "start_epoch", leaking)
    assert train(noise(tmp_path) | {"task": "links"}, tmp_path / "run")["test_score"] > 0.7
