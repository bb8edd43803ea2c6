"""Files from earlier releases. Never regenerate a `format_N` folder: only add."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from thanos_gnn import sampler as samplers
from thanos_gnn.harness.benchmarks import efficiency_report
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.experiments import regret
from thanos_gnn.harness.experiments.runner import Request
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.harness.training import Checkpoint, Settings, train
from thanos_gnn.models import History
from thanos_gnn.sampler import formats

FORMAT_1 = Path(__file__).parent / "harness" / "format_1"
STATES = torch.load(FORMAT_1 / "samplers.pt", weights_only=True)
GRAPH = samplers.Graph.from_edge_index(STATES.pop("edge_index"), 40)


@pytest.mark.parametrize("kind", STATES)
def test_a_sampler_state_of_format_1_goes_on_as_it_would_have(kind, backend, device):
    stored = STATES[kind]
    sampler = getattr(samplers, kind)(GRAPH.to(device), [3, 2], backend=backend, **stored["options"])
    sampler.load_state_dict(stored["state"])
    torch.testing.assert_close(sampler.probabilities().cpu(), stored["probabilities"])
    for edges in stored["next_edges"]:
        batch = sampler.sample(range(8))
        sampler.update_rewards(batch, torch.ones(len(batch.probs)))
        assert batch.edge_ids.tolist() == edges.tolist()


@pytest.mark.parametrize("name", ["efficiency", "kernels", "regret", "sampling"])
def test_a_table_of_format_1_opens_whole(name):
    path = FORMAT_1 / f"{name}.csv"
    pd.testing.assert_frame_equal(read_csv(path), pd.read_csv(path).drop(columns="format"))


def test_tables_of_format_1_are_drawn_again_with_nothing_rerun(tmp_path):
    for name in ("efficiency.csv", "regret.csv"):
        shutil.copy(FORMAT_1 / name, tmp_path)
    efficiency_report.report(tmp_path)
    regret.run(Request(tmp_path, redraw=True))
    assert (tmp_path / "regret.csv").read_bytes() == (FORMAT_1 / "regret.csv").read_bytes()
    assert "thanos" in (tmp_path / "efficiency.md").read_text() and "±" in (tmp_path / "regret.md").read_text()


def test_every_reader_applies_the_migrations_of_its_kind(monkeypatch):
    def migrations(kind, *steps):
        monkeypatch.setitem(formats.MIGRATIONS, kind, steps)

    migrations("result", lambda table: table.assign(second=2), lambda table: table.assign(third=table.second + 1))
    migrations("checkpoint", lambda stored: stored | {"settings": {"hidden": 5}, "checksums": {}})
    migrations("schema", lambda schema: schema | {"migrated": True})
    migrations("sampler state", lambda state: state | {"calls": 99})
    sampler = samplers.UniformSampler(GRAPH, [3])
    sampler.load_state_dict(STATES["UniformSampler"]["state"])
    checkpoint = Checkpoint.load(FORMAT_1)
    assert (read_csv(FORMAT_1 / "regret.csv").third == 3).all() and sampler.state_dict()["calls"] == 99
    assert checkpoint.settings == Settings(hidden=5) and checkpoint.schema["migrated"]
    assert formats.upgraded("result", pd.DataFrame({"second": [7]}), 2, "it").third.item() == 8


@pytest.mark.parametrize(("version", "cure"), [(2, "upgrade thanos-gnn"), (0, "no result"), ("x", "no result")])
def test_a_format_that_is_not_known_is_refused(version, cure, tmp_path):
    (tmp_path / "table.csv").write_text(f"a,format\n1,{version}\n")
    with pytest.raises(UserError, match=cure):
        read_csv(tmp_path / "table.csv")


def test_a_history_of_format_1_gives_the_means_that_it_gave():
    stored, history = torch.load(FORMAT_1.with_name("format_2") / "history.pt", weights_only=True), History(GRAPH)
    history.load_state_dict(stored["state"])
    batch = samplers.UniformSampler(GRAPH, [2], seed=0).sample(range(40))
    torch.testing.assert_close(history.mean(stored["h"][batch.nodes], batch), stored["means"], atol=0.02, rtol=0)


def test_a_history_of_format_2_goes_on_as_it_would_have():
    stored, history = torch.load(FORMAT_1.with_name("format_4") / "history.pt", weights_only=True), History(GRAPH)
    history.load_state_dict(stored["state"])
    torch.testing.assert_close(history.state_dict()["layers"], stored["state"]["layers"])


def test_a_run_of_two_classes_that_roc_auc_chose_goes_on_by_it(tmp_path):
    run = shutil.copytree(FORMAT_1.with_name("format_2") / "two_classes", tmp_path / "run")
    before = torch.load(run / "checkpoint.pt", weights_only=True)["history"]["epochs"]
    found = train({"dataset": run, "epochs": 3}, run, resume=True)
    for old, new in zip(before, found["epochs"][:2], strict=True):
        assert (new["val_score"], new["val_accuracy"]) == (old["val_criterion"], old["val_score"])
        assert new["test_accuracy"] == old["test_score"]
    assert found["metric"] == "roc_auc" and found["val_score"] == pytest.approx(found["scores"]["val"]["roc_auc"])
