"""Each statistical assertion fails on a sampler that is wrong, with fewer trials than any test gives it."""

from itertools import combinations

import numpy as np
import pytest

from tests.kernels import laws

TRIALS = 600
PROBS = np.array([0.88, 0.48, 0.28, 0.18, 0.18])


def systematic(probs):
    """Right marginals, wrong joint law: all strata share one random number."""
    points = np.random.default_rng(0).random((TRIALS, 1)) + np.arange(round(sum(probs)))
    return laws.to_masks(np.searchsorted(np.cumsum(probs), points), len(probs))


def test_rates_reject_weighted_sampling_without_replacement():
    random = np.random.default_rng(0)
    picks = [random.choice(5, 2, replace=False, p=PROBS / 2) for _ in range(TRIALS)]
    with pytest.raises(AssertionError, match="frequencies"):
        laws.assert_rates(laws.to_masks(picks, 5).sum(0), TRIALS, PROBS)


def test_systematic_sampling_passes_on_rates_and_fails_on_pairs():
    probs = np.full(4, 0.5)
    masks = systematic(probs)
    laws.assert_rates(masks.sum(0), TRIALS, probs)
    with pytest.raises(AssertionError, match="attract"):
        laws.assert_no_positive_correlation(masks, probs)
    for law in (dict.fromkeys(combinations(range(4), 2), 1 / 6), laws.left_to_right_law(probs)):
        with pytest.raises(AssertionError, match="frequencies"):
            laws.assert_subsets(masks, law)


def test_independence_rejects_shared_random_numbers():
    picks = np.random.default_rng(0).integers(0, 3, TRIALS // 2)
    with pytest.raises(AssertionError, match="frequencies"):
        laws.assert_independent(picks, picks, np.full(3, 1 / 3))


def test_left_to_right_law_has_the_given_marginals():
    law = laws.left_to_right_law(PROBS)
    marginals = [sum(rate for subset, rate in law.items() if arm in subset) for arm in range(5)]
    np.testing.assert_allclose(marginals, PROBS)
