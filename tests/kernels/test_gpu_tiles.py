"""The interpreter normally gets wide tiles. With a GPU's, rows span several loop trips and programs."""

import numpy as np
import pytest
import torch

from tests.kernels.examples import SHAPES, varied_rows
from thanos_gnn.harness.check import TOLERANCE, Checker, check_kernels
from thanos_gnn.kernels.backend import get_backend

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
