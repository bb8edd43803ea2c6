import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from thanos_gnn.harness.benchmarks import kernel_times
from thanos_gnn.harness.benchmarks.kernel_calls import Call
from thanos_gnn.harness.benchmarks.kernel_report import gpu_targets, report
from thanos_gnn.harness.benchmarks.workloads import timed_backends
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.kernels.backend import OPERATIONS
from thanos_gnn.sampler import Graph

CPU = torch.device("cpu")


def test_a_cpu_run_covers_every_operation_and_gives_no_gpu_figure(tmp_path):
    kernel_times.bench_kernels({"scale": 0.0002, "data_root": str(tmp_path), "device": "cpu"}, 1e-6, tmp_path)
    table = read_csv(tmp_path / "kernels.csv")
    operations = {*OPERATIONS, "batch"}
    for backend in ("numba", "torch"):
        assert {name.partition(",")[0] for name in table[table.backend == backend].operation} >= operations
    loaders = table[table.operation.str.startswith("loader")]
    assert list(loaders.backend) == ["numba"] * 4 and (loaders["items"] > 0).all() and (loaders.timings >= 3).all()
    assert (table.status == "ok").all() and table.median_ms.notna().all()
    assert set(read_csv(tmp_path / "targets.csv").holds) == {"not measured"}
    assert "synthetic" in (tmp_path / "kernels.md").read_text() and (tmp_path / "kernels.png").is_file()


def test_the_interpreter_is_never_timed(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert timed_backends(CPU) == ["numba", "torch"]
    assert timed_backends(torch.device("cuda")) == ["torch"]


@pytest.mark.gpu
def test_events_give_one_timing_a_call_after_warm_up():
    calls = torch.zeros((), device="cuda")
    seconds = kernel_times.time_call(Call("count", lambda: calls.add_(1), 1), calls.device, 1e-6)
    assert len(seconds) == int(calls) - kernel_times.WARM_UP_STEPS - 2


def test_gpu_targets_from_a_made_up_table():
    rows = [
        ("triton", "paper", "loader, learned", None, 0.2, None),
        ("triton", "paper", "batch, learned", True, 0.05, None),
        ("triton", "paper", "batch, learned", False, 0.1, None),
        ("torch", "paper", "batch, learned", False, 0.8, None),
        ("torch", "all edges", "copy", None, 1.0, 800),
        ("triton", "all edges", "exp3m_probabilities", None, 2.0, 1000),
        ("triton", "paper", "Thanos GCN epoch", True, 750.0, None),
    ]
    table = pd.DataFrame(rows, columns=["backend", "workload", "operation", "cuda_graph", "median_ms", "bytes_counted"])
    targets = gpu_targets(table.assign(status="ok", items=3000))
    assert [t.holds for t in targets] == ["no", "yes", "no", *["not measured"] * 3, "yes", "no"]
    assert [t.reached for t in targets[:3] + targets[6:]] == pytest.approx([200, 50, 8, 62.5, 0.75])
    assert targets[0].against == "3,000 edges a batch"


def test_a_table_of_the_first_release_is_still_drawn(tmp_path):
    shutil.copy(Path(__file__).parent / "format_1" / "kernels.csv", tmp_path)
    report(tmp_path)
    targets = read_csv(tmp_path / "targets.csv")
    assert (targets.name.str.contains("loader|speed-up") == (targets.holds == "not measured")).all()
    lines = (tmp_path / "kernels.md").read_text().splitlines()[2:]
    header, _, *rows = ([cell.strip() for cell in line[1:].split("|")] for line in lines)
    speed_ups = {(row[1], row[2]): row[header.index("Speed-up over torch")] for row in rows}
    assert speed_ups["batch, learned", "triton, captured"] == "" and float(speed_ups["draw, learned", "triton"]) > 1
    assert (tmp_path / "kernels.png").is_file()


@pytest.mark.gpu
def test_a_back_end_that_can_be_captured_is_timed_both_ways():
    graph = Graph.from_edge_index(torch.randint(200, (2, 4000), generator=torch.Generator().manual_seed(0)))
    calls = kernel_times._calls(graph.to("cuda"), torch.arange(8))
    rows = {(labels["backend"], labels["cuda_graph"]) for labels, call in calls if call.operation == "batch, learned"}
    assert rows == {("triton", False), ("triton", True), ("torch", False)}


def test_a_bad_budget_is_named(tmp_path):
    with pytest.raises(UserError, match="--budget"):
        kernel_times.bench_kernels({}, float("nan"), tmp_path)
