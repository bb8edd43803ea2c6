"""The README's quick start, as it stands there."""

import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from tests.graphs import planted
from thanos_gnn.harness.cli import main

QUICK_START = (Path(__file__).parents[1] / "README.md").read_text().partition("## Quick start")[2]


def block(language):
    (code,) = re.findall(rf"```{language}\n(.*?)```", QUICK_START, re.DOTALL)
    return code


def test_the_python_code_learns():
    arrays = {name: torch.as_tensor(array) for name, array in planted(1000).items()}
    exec(block("python"), script := {"data": Data(**arrays, train_mask=torch.arange(1000) < 600)})
    stats = script["loader"].node_sampler.stats()
    assert stats["updates"] == 3 and stats["entropy_ratio"] < 1


def test_the_commands_lead_from_two_tables_to_predictions(tmp_path, monkeypatch):
    graph = planted(60)
    monkeypatch.chdir(tmp_path)
    Path("my-graph").mkdir()
    pd.DataFrame(graph["x"]).add_prefix("x").assign(label=graph["y"]).to_csv("my-graph/nodes.csv", index_label="id")
    pd.DataFrame(graph["edge_index"].T, columns=["source", "target"]).to_csv("my-graph/edges.csv", index=False)
    for line in block("sh").splitlines():
        monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
        with pytest.raises(SystemExit) as stop:
            main()
        assert not stop.value.code, line
    assert (pd.read_csv("runs/mine/predictions.csv").prediction == graph["y"]).mean() > 0.9
