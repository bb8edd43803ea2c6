"""The reference against the paper, and the generator against its published outputs."""

from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from tests.kernels import laws
from tests.kernels.examples import WORKED
from thanos_gnn.kernels import reference, rng


@pytest.mark.parametrize(("log_weights", "k", "gamma", "expected"), WORKED)
def test_worked_examples(log_weights, k, gamma, expected):
    probs, capped = reference.exp3m_probabilities(log_weights, k, gamma)
    np.testing.assert_allclose(probs, expected, rtol=1e-12)
    assert capped.tolist() == [p == 1 for p in expected]


@given(st.lists(st.floats(-8, 8), min_size=7, max_size=20), st.integers(2, 6), st.floats(0, 0.95))
def test_cap_solves_the_equation_of_algorithm_5(log_weights, k, gamma):
    weights, degree = np.exp(log_weights), len(log_weights)
    tau = (1 / k - gamma / degree) / (1 - gamma)
    if weights.max() >= tau * weights.sum():
        cap = brentq(lambda a: a - tau * weights.clip(max=a).sum(), weights.min(), weights.max(), xtol=1e-15)
        weights = weights.clip(max=cap)
    expected = k * ((1 - gamma) * weights / weights.sum() + gamma / degree)
    probs, capped = reference.exp3m_probabilities(log_weights, k, gamma)
    np.testing.assert_allclose(probs, expected, rtol=1e-8)
    assert capped.sum() < k and (probs[capped] == 1).all()


def test_one_play_is_exp3():
    log_weights, expected = np.log([6, 3, 1]), [0.52, 0.31, 0.17]
    np.testing.assert_allclose(reference.exp3_probabilities(log_weights, 0.3), expected)
    np.testing.assert_allclose(reference.exp3m_probabilities(log_weights, 1, 0.3)[0], expected)


def test_update_skips_capped_arms():
    updated = reference.update_weights([0, 1, 2], [2, 0], [3, 5], [0.5, 1], [False, True], eta=0.1)
    np.testing.assert_allclose(updated, [0, 1, 2.6])


def test_reward_of_one_and_two_messages():
    np.testing.assert_allclose(reference.thanos_reward([[3, 4]]), [25])
    np.testing.assert_allclose(reference.thanos_reward([[3, 4], [1, 2]]), [11, 11])
    np.testing.assert_allclose(reference.thanos_reward([[3, 4], [1, 2]], normalized=True), [11 / 13] * 2)
    assert reference.thanos_reward([[3, 4], [-3, -4]], normalized=True).tolist() == [0, 0]


@pytest.mark.parametrize("probs", [[0.88, 0.48, 0.28, 0.18, 0.18], [0.3, 0.9, 0, 0.5, 0.7, 0.2, 0.8, 0.6]])
def test_one_draw_a_stratum_has_the_joint_law_of_left_to_right_pairing(probs):
    numbers = iter(np.random.default_rng(0).random(160_000).tolist())
    picks = [reference.draw_strata(probs, numbers) for _ in range(20_000)]
    laws.assert_subsets(laws.to_masks(picks, len(probs)), laws.left_to_right_law(probs))


def test_depround_has_the_given_marginals_across_tiles():
    probs = np.zeros(130)
    probs[[0, 1, 40, 63, 64, 100, 129]] = [0.3, 0.9, 0.5, 1, 0.7, 0.2, 0.4]
    masks = np.array([reference.depround(probs, u) for u in np.random.default_rng(0).random((2000, 130))])
    assert (masks.sum(1) == 4).all()
    laws.assert_rates(masks.sum(0), len(masks), probs)


def test_floyd_reaches_every_subset_equally_often():
    grid = product(*((np.arange(size) + 0.5) / size for size in (3, 4, 5)))
    subsets = sorted(tuple(sorted(reference.draw_uniform(5, 3, iter(numbers)))) for numbers in grid)
    assert subsets == sorted(list(combinations(range(5), 3)) * 6)


def test_generator_is_splitmix64():
    assert [rng.fold(0, i) for i in range(3)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_streams_of_nearby_seeds_and_ranks_do_not_meet_in_a_billion_calls():
    starts = sorted(rng.stream_start(seed, rank) for seed in range(8) for rank in range(8))
    assert np.diff(starts).min() > 10**9
