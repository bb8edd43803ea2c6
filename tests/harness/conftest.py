import sys

import numpy as np
import pytest

from tests.graphs import planted
from thanos_gnn.harness.cli import main


@pytest.fixture
def small_graph(tmp_path):
    """The path of a synthetic graph that trains in a moment."""
    np.savez(tmp_path / "small.npz", **planted())
    return tmp_path / "small.npz"


@pytest.fixture
def command(capsys, monkeypatch):
    """Run `thanos-gnn` in this process; returns its exit status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["thanos-gnn", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run
