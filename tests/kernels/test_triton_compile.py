"""The binaries of the Triton kernels, for three GPUs of which none need be there."""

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

import pytest

pytest.importorskip("triton")

from thanos_gnn.kernels import triton_ops

OTHER_GPUS = [pytest.param(gpu, marks=pytest.mark.slow) for gpu in ("sm_80", "gfx942")]
every_target = pytest.mark.parametrize("gpu", ["sm_90", *OTHER_GPUS])


@cache
def compile_for(gpu):
    command = [sys.executable, "-m", "tests.kernels.compile_triton", gpu]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def binaries(gpu):
    """One record for each binary that the launchers ask for."""
    done = compile_for(gpu)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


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
    """With no spill, as the last test shows. Four of the compiled draws exclude arms, and may take more."""
    draws = [binary for binary in binaries("sm_90") if binary["kernel"] in ("draw_kernel", "hop_kernel")]
    common = [binary["registers"] for binary in draws if binary["constants"].get("maxnreg") != 168]  # no exclusion
    assert len(common) >= len(draws) - 4 > 4 and max(common) <= 96


@pytest.mark.gpu
def test_compiling_is_announced_once_and_only_for_kernels_that_are_not_cached(tmp_path):
    code = """
import torch
from thanos_gnn.kernels import triton_ops
state = torch.zeros(1, dtype=torch.int64, device="cuda")
triton_ops.uniforms(state, 5), triton_ops.split_types(state, torch.arange(2, device="cuda"), [[1]])
"""
    options = {"env": os.environ | {"TRITON_CACHE_DIR": str(tmp_path)}, "capture_output": True, "text": True}
    cold, warm = (subprocess.run([sys.executable, "-c", code], check=True, **options).stderr for _ in range(2))
    assert cold.count("compiling kernels with Triton") == 1 and "Warning" not in cold
    assert "compiling kernels" not in warm
