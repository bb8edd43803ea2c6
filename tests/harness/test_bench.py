"""The efficiency table, and `bench-loading`."""

import json
from pathlib import Path

import torch

from thanos_gnn.harness.benchmarks import efficiency, loading
from thanos_gnn.harness.benchmarks.epoch import Epochs
from thanos_gnn.harness.benchmarks.table import read_cases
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


def test_a_row_past_its_budget_is_extrapolated(small_graph, no_workers, tmp_path):
    assert efficiency.efficiency({"dataset": str(small_graph), "batch_size": 8}, ["gcn"], ["thanos"], 1e-9, tmp_path)
    table = read_csv(tmp_path / "efficiency.csv")
    assert table.estimated.all() and table.timed_steps.item() == 1 and table.epoch_seconds_min.isna().all()
    released = read_csv(Path(__file__).parent / "format_1" / "efficiency.csv")
    assert list(table.columns.drop("stored_rows")) == list(released.columns)


def test_a_step_counts_for_its_share_of_the_examples(small_graph):
    stream = Epochs(resolve(dataset=str(small_graph), batch_size=160, device="cpu")).stream()
    assert [180 * next(stream)[2] for _ in range(4)] == [160, 20, 160, 20]


def test_rows_go_on_after_one_runs_out_of_memory(command, small_graph, no_workers, tmp_path, monkeypatch):
    def job(settings, measured=efficiency.efficiency_of):
        return torch.empty(2**50) if settings.sampler == "vanilla" else measured(settings)

    monkeypatch.setattr(efficiency, "efficiency_of", job)
    options = "--batch-size", 8, "--budget", 1e-9, "--device", "cpu"
    status, printed, _ = command("bench", "--dataset", small_graph, *options, "--out", tmp_path)
    assert status == 0 and printed.count("out of memory") == 2 and "extrapolated" in printed
    assert read_csv(tmp_path / "efficiency.csv").status.tolist() == ["out of memory", "ok", "ok", "ok"] * 2


def test_bench_loading_times_each_kind_of_file_at_two_sizes(command, no_workers, tmp_path):
    status, printed, _ = command("bench-loading", "--edges", 10_000, "--repeats", 2, "--out", tmp_path)
    cases = read_cases(tmp_path / "loading.csv")
    assert status == 0 and "synthetic" in printed and "rss rise gb" in printed and (cases.seconds > 0).all()
    assert cases.groupby(["part", "replica"]).form.agg(" ".join).to_dict() == {
        (f"{edges} edges", repeat): "csv csv.gz parquet" for edges in ("2,500", "10,000") for repeat in (0, 1)
    }


def test_a_load_that_does_not_fit_ends_the_run_with_a_cure(command, no_workers, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "load_dataset", lambda *_: torch.empty(2**50))
    status, _, errors = command("bench-loading", "--edges", 10_000, "--out", tmp_path)
    assert status == 2 and "'2,500 edges' ended as out of memory; try fewer --edges" in errors
