"""The README's quick start and the manual's walk-through, as they stand there, give good answers."""

import shlex
from pathlib import Path

import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.data import Data

from tests.graphs import planted, planted_tables
from tests.logs import START, payments, ratings, write_exports
from tests.manual import blocks, payments_export, thanos_gnn


def run(page, heading):
    (script,) = blocks(page, heading, "sh")
    for line in script.splitlines():
        thanos_gnn(*shlex.split(line, comments=True)[1:])


@pytest.mark.filterwarnings("error::UserWarning")
def test_one_import_loads_batches_and_one_more_line_learns():
    arrays = {name: torch.as_tensor(array) for name, array in planted(1000).items()}
    script = {"data": Data(**arrays, train_mask=torch.arange(1000) < 600)}
    loading, learning = blocks("README.md", "Quick start", "python")
    exec(loading, script)
    for _ in range(3):
        assert sum(batch.batch_size for batch in script["loader"]) == 600
    exec(learning, script)
    stats = script["loader"].node_sampler.stats()
    assert stats["updates"] == 3 and stats["entropy_ratio"] < 1


def test_the_commands_lead_from_two_tables_to_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planted_tables(Path("my-graph"), 60)
    run("README.md", "Quick start")
    assert (pd.read_csv("runs/mine/predictions.csv").prediction == planted(60)["y"]).mean() > 0.9


def test_the_manual_leads_from_a_payments_export_to_scored_accounts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fraud = payments_export()
    run("docs/data.md", "From a payments export")
    scored = pd.read_csv("runs/fraud/predictions.csv", index_col="id").loc[fraud.index]
    assert roc_auc_score(fraud, scored.probability_1) > 0.9


def test_the_manual_leads_from_ratings_to_each_users_top_ten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_exports()
    run("docs/events.md", "From ratings")
    top, seen = pd.read_csv("runs/movies/predictions.csv"), ratings()
    assert top.groupby("source").size().to_dict() == dict.fromkeys(range(1, 61), 10)
    assert top.merge(seen, left_on=["source", "target"], right_on=["userId", "movieId"]).empty
    best = top[top["rank"] <= 3]
    assert ((best.source - best.target) % 4 == 0).mean() > 0.9


def test_the_manual_leads_from_payments_to_risk_scores_as_of_a_date(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_exports()
    run("docs/events.md", "From payments")
    scored, (log, _) = pd.read_csv("runs/risk/predictions.csv"), payments()
    lately = log[(log.sent_at > START + pd.Timedelta(200, "D")) & (log.amount > 900)]
    assert roc_auc_score(scored.id.isin(lately.payee), scored.probability_1) > 0.85
