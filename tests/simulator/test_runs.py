"""Whole programs on the simulated GPU. A race fails them wherever it happens."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.simulator import measure
from tests.simulator.plugin import REAL_GPU

pytest.importorskip("triton")
ROOT = Path(__file__).parents[2]
no_real_gpu = pytest.mark.skipif(REAL_GPU, reason="needs the simulated GPU, and this one is real")

RACE = "from tests.simulator.test_machine import reverse, zeros; reverse[1,](zeros(128).random_(), False)"
TESTS = f"""
import subprocess, sys, pytest, torch

@pytest.fixture(scope="module")
def x():
    return torch.ones(1, device="cuda")

@pytest.mark.gpu
def test_clean(x):
    assert x.is_cuda

def test_without_the_mark():
    assert not torch.cuda.is_available()

@pytest.mark.gpu
def test_race():
    {RACE}

@pytest.mark.gpu
def test_race_in_a_child():
    subprocess.run([sys.executable, "-c", {RACE!r}], check=True)

@pytest.mark.gpu
def test_fault_that_is_caught(x):
    from tests.simulator.test_machine import reals
    with pytest.raises(RuntimeError):
        reals[1,](x, x)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True)


@no_real_gpu
@pytest.mark.slow
def test_a_race_or_a_fault_fails_its_own_test_under_xdist(tmp_path):
    (path := tmp_path / "test_inner.py").write_text(TESTS)
    done = python("-m", "pytest", "-p", "tests.simulator.plugin", "-n", 1, "-rf", path)
    failed = [line.split()[1].rpartition("::")[2] for line in done.stdout.splitlines() if line.startswith("FAILED")]
    assert failed == ["test_race", "test_race_in_a_child", "test_fault_that_is_caught"], done.stdout
    assert done.returncode == 1 and "3 failed, 2 passed" in done.stdout
    assert done.stdout.count("The simulated GPU found") >= 3


@no_real_gpu
def test_a_race_fails_a_script(tmp_path):
    (path := tmp_path / "script.py").write_text(f"import sys; print(sys.argv[1:]); {RACE}")
    done = python("-m", "tests.simulator", path, "argument")
    assert (done.returncode, done.stdout) == (1, "['argument']\n") and "reverse: a race of" in done.stderr


@pytest.mark.simulated
def test_the_measurements_are_stored_as_simulated(tmp_path, capsys):
    measure.main(scale=0.002, data_root=tmp_path, workloads="paper", lines=True, out=tmp_path)
    kernels, calls = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("kernels", "calls"))
    assert set(kernels.draw) == set(measure.DRAWS) and list(calls.loader) == ["nodes", "typed", "links"]
    assert set(kernels.draw[kernels.kernel.str.contains("update")]) == {"learned", "sharp"}
    assert (kernels.simulated_us > 1.5).all() and (calls.launches > calls.waits).all()
    gpu = json.loads((tmp_path / "environment.json").read_text())["gpu"]
    assert {gpu, *kernels.device, *calls.device} == {"simulated H100"}
    assert (tmp_path / "simulated.md").read_text().startswith("Simulated") and ".py:" in capsys.readouterr().out
