"""Weights that a running sum over a row could get wrong. Every back end must draw them as the reference does."""

import numpy as np
import pytest

from thanos_gnn.kernels.check import TOLERANCE


@pytest.mark.parametrize("degree", [40, 1100, 4200])
def test_a_row_whose_heaviest_arm_falls_keeps_the_proportions_of_the_rest(check, degree):
    row = np.random.default_rng(0).normal(0, 1, degree)
    row[degree // 2] = 200
    policy = check.policy([row])
    assert check.update_policy_error(policy, [(0, [(degree // 2, -150.0, 0.5)])], 1.0) <= TOLERANCE
    assert check.draw_error(policy, [0] * 20, 4, 0.0) <= TOLERANCE


@pytest.mark.parametrize("gamma", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("gap", [0.5, 17, 80, 500])
def test_heavy_arms_past_the_limit_in_time_cost_no_precision(check, gap, gamma):
    random = np.random.default_rng(0)
    rows = [random.normal(0, 0.5, degree) + gap * (np.arange(degree) > degree - 4) for degree in (30, 200, 700)]
    assert (
        check.expand_error(check.policy(rows), [[[0, 1, 2] * 10]], [3], gamma, disjoint=True, timed=True) <= TOLERANCE
    )
