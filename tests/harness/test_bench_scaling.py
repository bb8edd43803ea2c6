"""`bench-scaling` on a tiny graph."""

from dataclasses import replace
from itertools import islice

import pytest

from thanos_gnn.harness.benchmarks import scaling
from thanos_gnn.harness.benchmarks.table import read_cases
from thanos_gnn.harness.benchmarks.trials import run_trials
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.harness.training import dataset_of, resolve


@pytest.fixture
def settings(tmp_path):
    return resolve(scale=0.0005, data_root=str(tmp_path), device="cpu", epochs=2, hidden=8)


def test_the_trials_measure_one_graph_in_memory_and_on_disk(settings, no_workers, tmp_path):
    of_one_process = islice(scaling._trials(settings, tmp_path), 6)
    assert not run_trials(of_one_process, {"dataset": "tiny"}, tmp_path / "scaling.csv")
    mapped = replace(settings, dataset=str(tmp_path / "mapped"), scale=1.0)
    assert dataset_of(mapped).graph.fingerprint == dataset_of(settings).graph.fingerprint
    epochs = read_cases(tmp_path / "scaling.csv").query("part == 'epochs'").set_index("form")
    assert epochs.held_bytes["mapped"] == epochs.held_bytes["in_memory"] > epochs.policy_bytes["mapped"] > 0
    targets = read_csv(tmp_path / "targets.csv")
    assert (targets.name.str.contains("ranks|gradients") == (targets.holds == "not measured")).all()


@pytest.mark.slow
def test_two_ranks_take_turns_replicated_and_partitioned(settings, tmp_path):
    trials = {trial.part: trial for trial in scaling._trials(settings, tmp_path)}
    for part in ("writing Parquet", "convert"):
        next(trials[part].cases[0].job().stream)
    assert not run_trials([trials["2 ranks"]], {"dataset": "tiny"}, tmp_path / "scaling.csv")
    (_, partitioned), (_, replicated) = read_cases(tmp_path / "scaling.csv").groupby("form")
    assert list(partitioned.replica) == [0, 1] and partitioned.held_bytes.max() < 0.7 * replicated.held_bytes.min()
    targets = read_csv(tmp_path / "targets.csv")
    assert (targets.name.str.contains("^Two|^2 ranks|gradients") == (targets.reached > 0)).all()
