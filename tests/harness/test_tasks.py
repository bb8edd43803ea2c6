"""A task is one class and one line: the loop, checkpoints and `predict` need nothing else."""

import json

import pandas as pd
import pytest
import torch

from tests.graphs import planted
from thanos_gnn.harness.training.tasks import TASKS, Task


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
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["metric"] == "share right" and metrics["test_score"] > 0.85
    assert (pd.read_csv(tmp_path / "predictions.csv")["like node 0"] == (planted()["y"] == 0)).mean() > 0.75
