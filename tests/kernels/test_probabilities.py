import numpy as np
import pytest
from hypothesis import given, settings

from tests.kernels.examples import DEGREES, HUB, SHAPES, WORKED, fanouts, gammas, log_weight_rows, varied_rows
from thanos_gnn.kernels import exp3m_probabilities
from thanos_gnn.kernels.check import TOLERANCE


@pytest.mark.parametrize(("log_weights", "k", "gamma", "expected"), WORKED)
def test_worked_examples(check, backend, log_weights, k, gamma, expected):
    probs, capped = exp3m_probabilities(*check.pack([log_weights]), k, gamma, backend)
    np.testing.assert_allclose(probs.cpu(), expected, rtol=TOLERANCE)
    assert capped.tolist() == [p == 1 for p in expected]


def test_any_rows(check):
    @settings(max_examples=100)
    @given(log_weight_rows(impossible=True), fanouts, gammas)
    def compare(rows, k, gamma):
        assert check.probabilities_error(rows, k, gamma) <= TOLERANCE

    compare()


@pytest.mark.parametrize(("k", "gamma"), [(1, 0.1), (3, 0.0), (4, 1.0), (16, 0.4)])
def test_degrees_around_powers_of_two(check, k, gamma):
    assert check.probabilities_error(varied_rows(DEGREES, seed=k), k, gamma) <= TOLERANCE


def test_hubs_of_every_shape(check):
    assert check.probabilities_error(varied_rows([HUB] * len(SHAPES)), 3, 0.1) <= TOLERANCE


@pytest.mark.parametrize("gamma", [0.0, 0.2])
def test_far_gaps_and_ties_at_the_cap_sum_to_k(check, ops, gamma):
    rows = [[500] * ties + [0] * 4 for ties in (1, 2, 3, 4)]
    rows += [[1500, 0, 1000, 500, -500], np.log([2, 2, 1, 1]), np.log([4, 1, 1, 4, 1, 1])]
    assert check.probabilities_error(rows, 3, gamma) <= TOLERANCE
    probs = ops.exp3m_probabilities(*check.pack(rows), 3, gamma)
    np.testing.assert_allclose([row.sum().item() for row in probs.split(list(map(len, rows)))], 3, rtol=1e-6)


def test_impossible_arms_are_reached_by_exploration_alone(check, ops):
    rows = check.pack([[0, -np.inf, 0, 0, -np.inf], [-np.inf, 7, -np.inf], [-np.inf] * 4, [-np.inf]])
    without = [2 / 3, 0, 2 / 3, 2 / 3, 0, 0, 1, 0, 0, 0, 0, 0, 0]
    exploring = [8 / 15, 0.2, 8 / 15, 8 / 15, 0.2, 0.5, 1, 0.5, 0.5, 0.5, 0.5, 0.5, 1]
    for gamma, expected in ((0.0, without), (0.5, exploring)):
        np.testing.assert_allclose(ops.exp3m_probabilities(*rows, 2, gamma).cpu(), expected, rtol=TOLERANCE)


@pytest.mark.parametrize("rows", [[], [[], []]])
def test_no_arms(check, rows):
    assert check.probabilities_error(rows, 3, 0.4) == 0
