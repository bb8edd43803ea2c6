from functools import partial

import pytest
import torch

from thanos_gnn.harness.benchmarks import kernel_times
from thanos_gnn.harness.benchmarks.kernel_calls import Call
from thanos_gnn.harness.benchmarks.runner import Case, Schedule, measure
from thanos_gnn.harness.benchmarks.table import read_cases
from thanos_gnn.harness.benchmarks.workloads import timed_backends
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.results import read_csv
from thanos_gnn.kernels.backend import OPERATIONS
from thanos_gnn.sampler import Graph

CPU = torch.device("cpu")


def test_a_cpu_run_covers_every_operation_and_gives_no_gpu_figure(tmp_path):
    assert kernel_times.bench_kernels({"scale": 0.0002, "data_root": str(tmp_path), "device": "cpu"}, 1e-6, tmp_path)
    table = read_cases(tmp_path / "kernels.csv")
    operations = {*OPERATIONS, "batch"}
    for backend in ("numba", "torch"):
        assert {name.partition(",")[0] for name in table[table.form == backend].task} >= operations
    loaders = table[table.task.str.startswith("loader")]
    assert list(loaders.form) == ["numba"] * 4 and (loaders.edges > 0).all()
    assert (read_csv(tmp_path / "kernels.csv").timings.dropna() >= 3).all()
    assert (table.status == "ok").all() and table.seconds.notna().all()
    assert set(read_csv(tmp_path / "targets.csv").holds) == {"not measured"}
    assert "synthetic" in (tmp_path / "kernels.md").read_text() and (tmp_path / "kernels.png").is_file()


def test_the_interpreter_is_never_timed(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert timed_backends(CPU) == ["numba", "torch"]
    assert timed_backends(torch.device("cuda")) == ["torch"]


@pytest.mark.gpu
def test_events_give_one_timing_a_call_after_warm_up():
    calls = torch.zeros((), device="cuda")
    job = partial(kernel_times._repeated, Call("count", lambda: calls.add_(1), 1), calls.device)
    measure([case := Case({"device": "cuda:0"}, job, python=None)], Schedule(3, 3, warm_ups=1))
    assert len(case.timings) == int(calls) - kernel_times.QUEUED_CALLS == 3 * kernel_times.QUEUED_CALLS


@pytest.mark.gpu
def test_a_back_end_that_can_be_captured_is_timed_both_ways():
    graph = Graph.from_edge_index(torch.randint(200, (2, 4000), generator=torch.Generator().manual_seed(0)))
    calls = kernel_times._calls(graph.to("cuda"), torch.arange(8))
    rows = {(backend, call.operation) for _, backend, call in calls if call.operation.startswith("batch, learned")}
    assert rows == {("triton", "batch, learned"), ("triton", "batch, learned, captured"), ("torch", "batch, learned")}


def test_a_bad_budget_is_named(tmp_path):
    with pytest.raises(UserError, match="--budget"):
        kernel_times.bench_kernels({}, float("nan"), tmp_path)
