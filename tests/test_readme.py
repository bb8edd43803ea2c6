"""The README's quick start and the manual's walk-through, as they stand there."""

import io
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Data

from tests.graphs import planted, planted_tables
from thanos_gnn.harness.cli import main

ROOT = Path(__file__).parents[1]
QUICK_START = (ROOT / "README.md").read_text().partition("## Quick start")[2]


def block(language, page=QUICK_START):
    (code,) = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
    return code


def run(script, monkeypatch):
    """Returns the number of commands."""
    lines = script.replace("\\\n", "").splitlines()
    for line in lines:
        monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
        with pytest.raises(SystemExit) as stop:
            main()
        assert not stop.value.code, line
    return len(lines)


def test_the_python_code_learns():
    arrays = {name: torch.as_tensor(array) for name, array in planted(1000).items()}
    exec(block("python"), script := {"data": Data(**arrays, train_mask=torch.arange(1000) < 600)})
    stats = script["loader"].node_sampler.stats()
    assert stats["updates"] == 3 and stats["entropy_ratio"] < 1


def test_the_commands_lead_from_two_tables_to_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planted_tables(Path("my-graph"), 60)
    run(block("sh"), monkeypatch)
    assert (pd.read_csv("runs/mine/predictions.csv").prediction == planted(60)["y"]).mean() > 0.9


def test_the_manual_leads_from_a_payments_export_to_scored_accounts(tmp_path, monkeypatch):
    """On a synthetic export that begins with the rows that the manual shows."""
    walk = (ROOT / "docs" / "data.md").read_text().partition("## From a payments export")[2].partition("\n## ")[0]
    accounts, payments = (
        pd.read_csv(io.StringIO(text), dtype=str) for text in re.findall(r"```csv\n(.*?)```", walk, re.S)
    )
    graph, random = planted(), np.random.default_rng(0)
    ids, fraud = np.array([f"A{i:04}" for i in range(300)]), graph["y"] == 0
    more = accounts.sample(300, replace=True, random_state=0).assign(account_no=ids, holder=np.char.add("Firm ", ids))
    more = more.assign(balance=graph["x"][:, 0] * 1000, is_fraud=np.where(random.random(300) < 0.3, "", fraud * 1))
    sent = payments.sample(1500, replace=True, random_state=0)
    sent = sent.assign(payer=ids[graph["edge_index"][0]], payee=ids[graph["edge_index"][1]])
    monkeypatch.chdir(tmp_path)
    pd.concat([accounts, more]).to_csv("accounts.csv", index=False)
    pd.concat([payments, sent]).to_csv("payments.csv", index=False)
    assert run(block("sh", walk), monkeypatch) == 3
    scored, unknown = pd.read_csv("runs/fraud/predictions.csv", index_col="id").loc[ids], more.is_fraud.to_numpy() == ""
    assert roc_auc_score(fraud[unknown], scored.probability_1[unknown]) > 0.9
