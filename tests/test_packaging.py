"""The wheel holds every module, and runs away from the checkout."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from tests.graphs import planted

ROOT = Path(__file__).parents[1]
PACKAGES = ("kernels", "sampler", "models", "harness")


def test_the_wheel_is_complete_and_runs_bench(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
        packed = {name for name in wheel.namelist() if name.endswith(".py")}
        assert "thanos_gnn/harness/datasets/checksums.txt" in wheel.namelist()
    written = {path.relative_to(source).as_posix() for name in PACKAGES for path in (source / name).rglob("*.py")}
    assert packed == {f"thanos_gnn/{path}" for path in written}

    np.savez(tmp_path / "graph.npz", **planted())
    program = "from thanos_gnn.harness import cli; print(cli.__file__); cli.main()"
    options = "bench --dataset graph.npz --models gcn --samplers thanos --backend torch --epochs 1"
    environment = os.environ | {"PYTHONPATH": str(site)}
    printed = subprocess.check_output(
        [sys.executable, "-c", program, *options.split()], cwd=tmp_path, env=environment, text=True
    )
    assert printed.startswith(str(site)) and "thanos" in (tmp_path / "runs/bench/efficiency.md").read_text()


@pytest.mark.parametrize(
    ("system", "machine", "metis"),
    [("linux", "x86_64", True), ("darwin", "arm64", True), ("linux", "aarch64", False), ("win32", "AMD64", False)],
)
def test_installing_leaves_triton_to_torch_and_asks_for_pymetis_where_it_has_wheels(system, machine, metis):
    required = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    platform = {"sys_platform": system, "platform_machine": machine}
    names = {own.name for own in required if own.marker is None or own.marker.evaluate(platform)}
    assert "triton" not in names and ("pymetis" in names) == metis
