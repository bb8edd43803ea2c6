"""The interpreter normally gets wide tiles. With a GPU's, rows span several loop trips and programs."""

from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.kernels.examples import SHAPES, varied_rows
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.check import TOLERANCE, Checker, check_kernels

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU every test uses these tiles")
CPU = torch.device("cpu")


@pytest.fixture
def check(monkeypatch):
    monkeypatch.setattr("thanos_gnn.kernels.triton_ops.launch.WIDE_TILES", False)
    return Checker(get_backend("triton", CPU), CPU)


def test_every_operation(check):
    assert [c for c in check_kernels(CPU, "triton") if not c.ok] == []


@pytest.mark.parametrize(("k", "gamma"), [(3, 0.0), (9, 0.1), (20, 0.4)])
def test_more_arms_and_picks_than_a_tile_holds(check, k, gamma):
    rows = varied_rows([1100] * len(SHAPES) + [k + 1] * 3, seed=k)
    assert check.probabilities_error(rows, k, gamma) <= TOLERANCE
    assert check.draw_error(check.policy(rows, fresh=[len(rows) - 1]), range(len(rows)), k, gamma) <= TOLERANCE


def test_more_rewards_and_ids_than_a_tile_holds(check):
    random = np.random.default_rng(0)
    policy = check.policy(varied_rows([1100] * 5), fresh=[1, 4])
    feedback = [(node, [(arm, 2.0, 0.5) for arm in random.permutation(1100)[:70]]) for node in range(5)]
    assert check.update_policy_error(policy, feedback, 1.0) <= TOLERANCE
    assert check.relabel_error(random.integers(-1, 3000, 5000), [7, 3], 3000) == 0


@pytest.mark.parametrize("mode", [{}, {"static": True}, {"disjoint": True, "timed": True}], ids=str)
def test_an_expansion_over_more_programs_than_share_its_numbering(check, monkeypatch, mode):
    monkeypatch.setattr(import_module("thanos_gnn.kernels.triton_ops.expand"), "MOST_TALLIES", SimpleNamespace(value=3))
    random = np.random.default_rng(0)
    policy = check.policy([np.zeros(degree) for degree in random.integers(0, 9, 1500)], fresh=range(1500))
    seeds = random.integers(0, 1500, 270 if mode else 1100).tolist()
    fanouts = [8] if mode.get("static") else [-1, -1]
    assert check.expand_error(policy, [[seeds, [5]]], fanouts, 0.2, **mode) <= TOLERANCE


def test_more_rows_to_update_than_there_are_programs(check, monkeypatch):
    monkeypatch.setattr("thanos_gnn.kernels.triton_ops.update.MOST_PROGRAMS", 2)
    policy, feedback = check.policy(varied_rows([20] * 19), fresh=[2, 17]), [(i, [(i, 2.0, 0.5)]) for i in range(19)]
    assert check.update_policy_error(policy, feedback, 1.0, restart=True) <= TOLERANCE


def test_a_uniform_draw_loads_in_proportion_to_its_fan_out(check, monkeypatch):
    from triton.runtime.interpreter import InterpreterBuilder

    load, loads = InterpreterBuilder.create_masked_load, []

    def counted(*arguments):
        loads[-1] += 1
        return load(*arguments)

    monkeypatch.setattr(InterpreterBuilder, "create_masked_load", counted)
    for k in (70, 280):
        loads.append(0)
        assert check.draw_error(check.policy([np.zeros(k + 9)], fresh=[0]), [0], k, 0.2) <= TOLERANCE
    assert 0 < loads[1] < 5 * loads[0]


def test_a_row_that_learns_during_a_draw_still_gives_its_own_arms(check, monkeypatch):
    """As if an update ran on another CUDA stream."""
    from triton.runtime.interpreter import InterpreterBuilder

    policy = check.policy([np.zeros(100), np.zeros(20)], fresh=[1])
    monkeypatch.setattr(InterpreterBuilder, "create_barrier", lambda _: policy.weights.stamps.fill_(2))
    assert check.draw_error(policy, [1], 3, 0.2) <= TOLERANCE
    assert not policy.fresh().any()
