import sys

import numpy as np
import pytest

from tests.graphs import planted
from thanos_gnn.harness.benchmarks.workers import Here
from thanos_gnn.harness.cli import main


@pytest.fixture
def small_graph(tmp_path):
    """The path of a synthetic graph that trains in a moment."""
    np.savez(tmp_path / "small.npz", **planted())
    return tmp_path / "small.npz"


@pytest.fixture(autouse=True)
def no_trials(monkeypatch):
    """The default model takes its preset by rule, as on a large graph. `test_default.py` has the trials."""
    monkeypatch.setattr("thanos_gnn.harness.training.default._FEW_LABELS", 0)


@pytest.fixture
def no_workers(monkeypatch):
    """Benchmarks run their cases in this process, and read 9 GB. A worker takes seconds to start."""

    class Watched(Here):
        def call(self, *request, memory=""):
            return super().call(*request) | {"memory": [9] if memory else []}

    monkeypatch.setattr("thanos_gnn.harness.benchmarks.runner.Worker", lambda python, quiet: Watched())


@pytest.fixture
def command(capsys, monkeypatch):
    """Run `thanos-gnn` in this process; returns its exit status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["thanos-gnn", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run
