"""What can be checked of the GPU's kernels without a GPU: their binaries, and their own tile sizes."""

import ast
import importlib
import inspect
import json
import os
import pkgutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from thanos_gnn.kernels.check import TOLERANCE, Checker

pytest.importorskip("triton")

from thanos_gnn.kernels import triton_ops
from thanos_gnn.kernels.triton_ops import launch

GPUS = ["sm_90", "sm_80", "gfx942"]
every_target = pytest.mark.parametrize("gpu", GPUS)


@cache
def compile_for_every_target():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.kernels.compile_triton", *GPUS]
    return subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def binaries(gpu):
    """One record for each binary that the launchers ask for."""
    done = compile_for_every_target()
    assert done.returncode == 0, done.stderr
    return [binary for binary in map(json.loads, done.stdout.splitlines()) if binary["gpu"] == gpu]


def declared_kernels():
    for module in pkgutil.iter_modules(triton_ops.__path__, f"{triton_ops.__name__}."):
        for node in ast.parse(inspect.getsource(importlib.import_module(module.name))).body:
            decorators = map(ast.unparse, getattr(node, "decorator_list", []))
            if any(text.startswith("kernel(") or node.name.endswith("_kernel") for text in decorators):
                yield node.name


@every_target
def test_every_kernel_compiles(gpu):
    assert {binary["kernel"] for binary in binaries(gpu)} == set(declared_kernels())
    assert all(binary["bytes"] > 0 and binary["shared_bytes"] <= 48 * 1024 for binary in binaries(gpu))


@every_target
def test_batches_of_other_sizes_compile_nothing_new(gpu):
    assert [binary for binary in binaries(gpu) if binary["batch"] > 0] == []


def test_no_register_spills_on_sm_90():
    assert [binary for binary in binaries("sm_90") if binary["spilled_bytes"] > 0] == []


def test_the_learned_draw_fits_96_registers_on_sm_90():
    draws = [binary for binary in binaries("sm_90") if binary["kernel"] in ("draw_kernel", "hop_kernel")]
    common = [binary["registers"] for binary in draws if binary["constants"].get("maxnreg") != 168]  # no exclusion
    assert len(common) >= len(draws) - 2 > 4 and max(common) <= 96


@pytest.fixture
def gpu_tiles(monkeypatch):
    """A checker whose programs have the tiles that they have on a GPU, even in the interpreter."""
    monkeypatch.setattr(launch, "WIDE_TILES", False)
    return Checker(triton_ops, torch.device("cuda" if torch.cuda.is_available() else "cpu"))


@pytest.mark.parametrize(("k", "gamma"), [(5, 0.0), (19, 0.2), (-1, 0.2)])
def test_padded_and_repeated_rows_on_gpu_tiles(gpu_tiles, k, gamma):
    random = np.random.default_rng(0)
    shapes = [(20, 0), (20, 1), (21, 0.1), (7, 1), (600, 8), (40, 300)]
    rows = [random.normal(0, spread, degree).round(1) for degree, spread in shapes]
    policy = gpu_tiles.policy(rows, fresh=[0])
    assert gpu_tiles.draw_error(policy, [0, 1, 2, 3, 4, 5, -1, 4, 0], k, gamma, padded=k > 0) <= TOLERANCE


def test_more_features_than_a_gpu_tile(gpu_tiles):
    random = np.random.default_rng(0)
    x, sources = random.normal(1, 1, (20, 3, 100)), [random.integers(-1, 20, degree) for degree in (9, 0, 30)]
    assert gpu_tiles.reward_error(x.reshape(20, -1), sources, normalized=True) <= TOLERANCE
    for operation in ("aggregate", "aggregate_grad_x", "aggregate_grad_weight"):
        assert gpu_tiles.aggregate_error(operation, x, sources) <= TOLERANCE
