"""Statistical assertions. Each raises a false alarm with probability at most `ALARM`."""

import numpy as np
from scipy import stats

ALARM = 1e-6


def assert_rates(counts, trials, rates):
    """Exact two-sided binomial tests, with `ALARM` shared among them."""
    counts, rates = np.asarray(counts), np.clip(rates, 0, 1)
    tails = np.minimum(stats.binom.cdf(counts, trials, rates), stats.binom.sf(counts - 1, trials, rates))
    assert tails.min() > ALARM / 2 / counts.size, f"frequencies {counts / trials}, not {rates}"


def assert_no_positive_correlation(masks, probs):
    """No two arms are in more of the [trials, D] `masks` together than if they were independent."""
    i, j = np.triu_indices(len(probs), 1)
    together = (masks[:, i] & masks[:, j]).sum(0)
    tails = stats.binom.sf(together - 1, len(masks), np.asarray(probs)[i] * np.asarray(probs)[j])
    assert tails.min() > ALARM / len(i), f"arms {i[tails.argmin()]} and {j[tails.argmin()]} attract"


def assert_independent(first, second, rates):
    """Two sequences of outcomes, each with the law `rates`, have the product law."""
    counts = np.bincount(first * len(rates) + second, minlength=len(rates) ** 2)
    assert_rates(counts, len(first), np.outer(rates, rates).ravel())


def assert_subsets(masks, law):
    """`law` maps each possible subset, as a tuple of arms, to its probability."""
    rates = np.zeros(2 ** masks.shape[1])
    for subset, rate in law.items():
        rates[sum(2**arm for arm in subset)] = rate
    codes = masks @ 2 ** np.arange(masks.shape[1])
    assert_rates(np.bincount(codes, minlength=len(rates)), len(masks), rates)


def to_masks(picks, degree):
    """[trials, D] from [trials, k] arms."""
    return (np.asarray(picks)[:, :, None] == np.arange(degree)).any(1)


def left_to_right_law(probs):
    """The exact law of Algorithm 4 when each arm in turn is paired with the survivor of those before it."""
    states, mass = {((), 0): 1.0}, probs[0]
    for arm, p in enumerate(probs[1:], 1):
        total, following = mass + p, {}
        for (taken, carrier), rate in states.items():
            if total < 1:
                outcomes = {(taken, carrier): mass / total, (taken, arm): p / total}
            else:
                share = (1 - p) / (2 - total)
                outcomes = {((*taken, carrier), arm): share, ((*taken, arm), carrier): 1 - share}
            for state, chance in outcomes.items():
                following[state] = following.get(state, 0) + rate * chance
        states, mass = following, total - (total >= 1)
    law = {}
    for (taken, carrier), rate in states.items():
        subset = tuple(sorted((*taken, carrier) if mass > 0.5 else taken))
        law[subset] = law.get(subset, 0) + rate
    return law
