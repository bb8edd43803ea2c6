"""Threads, forks, compilation and devices."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.kernels.examples import varied_rows
from thanos_gnn import kernels
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.check import Checker, check_kernels
from thanos_gnn.kernels.numba_ops.launch import Kernel, launch
from thanos_gnn.kernels.types import Adjacency, Counters, Feedback, Request

CPU = torch.device("cpu")


def run_every_operation(backend, num_rows):
    check = Checker(ops := get_backend(backend, CPU), CPU)
    degrees = np.random.default_rng(0).integers(1, 60, num_rows)
    indptr, indices, weights = check.policy(varied_rows(degrees), fresh=range(1, num_rows, 3))
    stream, hop = torch.tensor([0]), check.hop(range(num_rows), [3] * num_rows, 3)
    x = torch.rand(num_rows, 2, 16, generator=torch.Generator().manual_seed(0))

    ops.summarize(indptr, weights)
    probs = ops.exp3m_probabilities(weights.log_weights, indptr, 3, 0.2)
    drawn = ops.draw(indptr, indices, weights, 0.2, hop, stream)
    edges, weight = (hop.rowptr, drawn.sources), drawn.probs[:, None].repeat(1, 2)
    rewards = ops.thanos_reward(x.flatten(1), *edges, drawn.degree_over_k, True)
    feedback = Feedback(hop.rows, hop.rowptr, drawn.arms, rewards, drawn.probs)
    ops.update_policy(indptr, weights, feedback, 0.1, 9.0, torch.tensor([0]))
    return [
        *drawn,
        *weights,
        probs,
        ops.depround(probs, indptr, ops.uniforms(stream, len(probs))),
        ops.aggregate(x, *edges, weight),
        ops.aggregate_grad_x(x, *edges, weight, num_rows),
        ops.aggregate_grad_weight(x, *edges, x),
    ]


def python(code, cwd=None, **environment):
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize("name", ["numba", "torch"])
def test_the_thread_count_changes_no_result(name):
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            results.append(run_every_operation(name, 3000))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("sizes", [(3000,), (1000, 1000, 1000)], ids=["threads share a hop", "threads take batches"])
@pytest.mark.parametrize("kind", ["uniform", "learned", "shared"])
def test_the_thread_count_changes_no_expansion(kind, sizes):
    check = Checker(ops := get_backend("numba", CPU), CPU)
    policy = check.policy(varied_rows(np.random.default_rng(0).integers(1, 60, 3000)), dtype=torch.int32)
    graph = Adjacency(policy.indptr, policy.indices, 59, policy.indptr.diff())
    graph = graph._replace(tickets=check.tickets(policy) if kind == "shared" else None)
    weights, request = policy.weights if kind == "learned" else None, Request(torch.arange(3000), sizes, (4, 3))
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            counters = Counters(torch.tensor([0]), torch.tensor([0]))
            results.append(ops.expand(graph, weights, 0.2, request, counters, {}))
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_numba_compiles_nothing_for_a_new_size():
    def signatures():
        modules = [module for name, module in sys.modules.items() if ".numba_ops." in name]
        values = [value for module in modules for value in vars(module).values()]
        return sum(len(one.function.signatures + one.start.signatures) for one in values if isinstance(one, Kernel))

    run_every_operation("numba", 20)
    warm = signatures()
    for num_rows in (1, 16, 700):
        run_every_operation("numba", num_rows)
    assert signatures() == warm > 0


def test_numba_keeps_torchs_threads_and_survives_a_fork():
    code = """
import os, signal, torch
torch.set_num_threads(2)
from thanos_gnn.kernels import numba_ops
arguments = torch.zeros(100_000), torch.arange(0, 100_001, 10), 3, 0.2
numba_ops.exp3m_probabilities(*arguments)
print(torch.get_num_threads(), flush=True)
if os.fork() == 0:
    signal.alarm(600)
    try:
        print(f"{numba_ops.exp3m_probabilities(*arguments)[-1].item():.2f}", flush=True)
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
assert os.wait()[1] == 0
"""
    threads, child = python(code, NUMBA_NUM_THREADS="3").splitlines()
    assert threads == "2"
    assert child == "0.30" or "spawn" in child


def test_threads_take_turns_on_numbas_workqueue():
    """That layer aborts the process when two threads enter it at once."""
    code = """
import numba, torch
from concurrent.futures import ThreadPoolExecutor
from thanos_gnn.kernels import numba_ops
torch.set_num_threads(2)
arguments = torch.zeros(400_000), torch.arange(0, 400_001, 10), 3, 0.2
with ThreadPoolExecutor(4) as pool:
    results = set(pool.map(lambda _: f"{numba_ops.exp3m_probabilities(*arguments)[-1]:.2f}", range(40)))
print(numba.threading_layer(), *results)
"""
    assert python(code, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="2") == "workqueue 0.30"


@pytest.fixture
def install(tmp_path):
    """A copy of the Numba back end, which a program that runs in `tmp_path` imports."""
    copy = tmp_path / "thanos_gnn" / "kernels"
    shutil.copytree(Path(kernels.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    (copy.parent / "__init__.py").touch()
    return copy / "numba_ops"


DRAW_A_NUMBER = """
import sys, torch
sys.stderr = sys.stdout
from thanos_gnn.kernels import numba_ops
print(numba_ops.__file__, numba_ops.uniforms(torch.tensor([0]), 1).item())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache with XDG_CACHE_HOME")
@pytest.mark.parametrize("has_home", [True, False])
def test_a_read_only_install_caches_elsewhere_or_says_that_it_cannot(has_home, install, tmp_path):
    (install / "__pycache__").touch()  # unlike permissions, a file in the way also stops root
    home = tmp_path / "cache" if has_home else install / "__pycache__"
    printed = python(DRAW_A_NUMBER, cwd=tmp_path, XDG_CACHE_HOME=str(home), NUMBA_CACHE_DIR="")
    assert str(install / "__init__.py") in printed and bool(list(tmp_path.rglob("*.nbi"))) == has_home
    assert printed.count("Warning: Numba can write no cache") == (not has_home)


def test_compiling_is_announced_once_and_only_for_our_kernels_that_are_not_cached(install, tmp_path):
    code = DRAW_A_NUMBER + "import numba\nnumba.njit(lambda: 1)()"
    cold, warm = (python(code, cwd=tmp_path, NUMBA_CACHE_DIR="") for _ in range(2))
    assert cold.count("compiling kernels with Numba") == 1
    assert "compiling kernels" not in warm


def test_a_uniform_draw_does_not_compile_the_learned_one():
    code = """
import torch
from thanos_gnn.kernels.numba_ops.draw_learned import draw_learned
from thanos_gnn.kernels.numba_ops.draw_uniform import draw_uniform
from thanos_gnn.sampler import Graph, UniformSampler
UniformSampler(Graph.from_edge_index(torch.tensor([[0, 1], [1, 0]]), 2), [1], backend="numba").sample([0])
print(len(draw_uniform.function.signatures), len(draw_learned.function.signatures))
"""
    assert python(code) == "1 0"


@pytest.mark.parametrize("nanoseconds", [0, 10**9])
def test_a_kernel_that_cannot_allocate_raises_on_any_number_of_threads(nanoseconds):
    def allocate(part, parts, size):
        return len(np.empty(size if part == parts - 1 else 1))

    before, kernel = torch.get_num_threads(), Kernel(allocate)
    torch.set_num_threads(2)
    try:
        assert launch(kernel, nanoseconds, 1) >= 1
        with pytest.raises(MemoryError):
            launch(kernel, nanoseconds, 2**57)
    finally:
        torch.set_num_threads(before)


def test_an_upgrade_that_changes_only_a_helper_runs_the_new_code(install, tmp_path):
    def draw():
        return float(python(DRAW_A_NUMBER, cwd=tmp_path, NUMBA_CACHE_DIR="").split()[-1])

    before, helper = draw(), install.parent / "rng.py"
    assert list(install.rglob("*.nbi"))
    helper.write_text(helper.read_text() + "GOLDEN += 2\n")
    assert draw() != before


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_kernels_run_on_a_gpu_that_is_not_the_current_one():
    with torch.cuda.device(0):
        assert [c for c in check_kernels(torch.device("cuda:1")) if not c.ok] == []
