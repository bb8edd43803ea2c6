"""The efficiency table, and the isolation of its rows."""

import json
import os
import signal
import sys
import time
import warnings
from contextlib import closing

import numpy as np
import pytest
import torch

from thanos_gnn.harness.benchmarks import efficiency
from thanos_gnn.harness.benchmarks.epoch import time_epochs
from thanos_gnn.harness.benchmarks.workers import Worker, measure_alone
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.harness.training.presets import resolve


def test_bench_measures_stores_and_prints_each_row(command, small_graph, tmp_path):
    graph = small_graph.rename(tmp_path / "[b]a|$x_$.npz")
    options = ["--models", "gcn", "--samplers", "vanilla,thanos", "--batch-size", 8, "--epochs", 2, "--device", "cpu"]
    status, printed, _ = command("bench", "--dataset", graph, "--out", tmp_path, *options)
    vanilla, thanos = read_csv(tmp_path / "efficiency.csv").itertuples()
    assert status == 0 and (thanos.status, thanos.backend, thanos.estimated) == ("ok", "numba", False)
    assert thanos.feature_nodes <= 8 * (1 + 3 + 9) < vanilla.feature_nodes
    assert 0 < thanos.rss_mean_gb <= thanos.rss_peak_gb and thanos.learned_row_share == 1
    assert thanos.timed_steps == 2 * 23 and 0 < thanos.update_seconds < thanos.epoch_seconds
    assert "[b]a|$x_$" in printed and r"\[b\]a\|\$x\_\$" in (tmp_path / "efficiency.md").read_text()
    assert (tmp_path / "efficiency.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "environment.json").read_text())["versions"]["torch"] == torch.__version__


def test_a_row_past_its_budget_is_extrapolated(small_graph):
    row = time_epochs(resolve(dataset=str(small_graph), batch_size=8), 1e-9, lambda _: None)
    assert row["estimated"] and row["timed_steps"] == 1 and row["epoch_seconds_min"] is None


def test_rows_go_on_after_one_runs_out_of_memory(command, small_graph, tmp_path, monkeypatch):
    def measure(function, settings, budget):
        if settings.sampler == "vanilla":
            return {"status": "out of memory"}
        return function(settings, 1e-9, lambda _: None) | {"status": "ok", "rss_mean_gb": 1, "rss_peak_gb": 1}

    monkeypatch.setattr(efficiency, "measure_alone", measure)
    status, printed, _ = command("bench", "--dataset", small_graph, "--batch-size", 8, "--out", tmp_path)
    assert status == 0 and printed.count("out of memory") == 2 and "extrapolated" in printed
    assert read_csv(tmp_path / "efficiency.csv").status.tolist() == ["out of memory", "ok", "ok", "ok"] * 2


def hold_memory(watch):
    np.ones(10**8).sum()  # 0.8 GB, before the watch begins
    watch(True)
    time.sleep(0.2)
    held = np.ones(25 * 10**6)
    time.sleep(0.3)
    watch(False)
    return {"size": held.nbytes}


def be_killed(watch):
    os.kill(os.getpid(), signal.SIGKILL)


def ask_too_much(watch):
    torch.empty(2**50)


def test_memory_is_sampled_only_while_watched():
    row = measure_alone(hold_memory)
    assert 0.02 < row["rss_peak_gb"] - row["rss_mean_gb"] < row["size"] / 1e9


@pytest.mark.parametrize("measure", [be_killed, ask_too_much])
def test_running_out_of_memory_is_a_status(measure):
    assert measure_alone(measure) == {"status": "out of memory"}


def test_a_worker_that_was_stopped_for_memory_goes_on_saying_so(monkeypatch):
    monkeypatch.setattr("thanos_gnn.harness.benchmarks.workers._RESERVE", 1e18)
    with closing(Worker(sys.executable)) as worker:
        assert [worker.call(dict), worker.call(dict)] == [{"status": "out of memory"}] * 2


def warn(watch):
    warnings.warn("a slower back end", stacklevel=1)


def test_a_rows_warnings_reach_the_user(capfd):
    assert measure_alone(warn) == {"status": "ok"} and "a slower back end" in capfd.readouterr().err


def test_bench_loading_times_each_kind_of_file_at_two_sizes(command, tmp_path, monkeypatch):
    def here(measure, folder):  # the workers have their own tests, and six of them would take half a minute
        return measure(folder, lambda _: None) | {"status": "ok", "rss_peak_gb": 99}

    monkeypatch.setattr("thanos_gnn.harness.benchmarks.loading.measure_alone", here)
    status, printed, _ = command("bench-loading", "--edges", 10_000, "--repeats", 1, "--out", tmp_path)
    rows = read_csv(tmp_path / "loading.csv")
    assert status == 0 and "synthetic" in printed and (rows.seconds > 0).all()
    assert rows.groupby("edges").file.agg(" ".join).to_dict() == dict.fromkeys((2500, 10_000), "csv csv.gz parquet")
