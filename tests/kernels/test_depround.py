import numpy as np
import pytest
import torch
from hypothesis import given, settings

from tests.kernels import laws
from tests.kernels.examples import DEGREES, HUB, fanouts, gammas, log_weight_rows, varied_rows
from thanos_gnn.kernels import depround, reference
from thanos_gnn.kernels.rng import stream_start


def probabilities(rows, k, gamma):
    return [reference.exp3m_probabilities(row, k, gamma)[0] for row in rows]


def test_any_rows_get_the_picks_of_the_reference(check):
    @settings(max_examples=60)
    @given(log_weight_rows(impossible=True), fanouts, gammas)
    def compare(rows, k, gamma):
        assert check.depround_error(probabilities(rows, k, gamma)) == 0

    compare()


@pytest.mark.parametrize("k", [1, 3, 63])
def test_degrees_around_powers_of_two(check, k):
    assert check.depround_error(probabilities(varied_rows(DEGREES, seed=k), k, 0.3), seed=k) == 0


def test_whole_tiles_of_certain_or_impossible_arms(check):
    ones, zeros, halves = [1] * 64, [0] * 64, [0.5] * 65
    rows = [ones * 3, zeros * 2, ones * 2 + halves * 2, halves + zeros * 2 + ones * 2 + halves]
    assert check.depround_error(rows) == 0


@pytest.mark.parametrize("number", [0.0, 0.5, 1 - 2.0**-53])
def test_extreme_numbers_keep_the_count_and_respect_0_and_1(check, backend, number):
    rows = [np.full(degree, k / degree) for degree, k in [(3, 1), (10, 3), (65, 64), (129, 128), (HUB, 7)]]
    rows += [[0, 1, 0.3, 0, 1, 0.7, 0], [1, 0.1, 0.9, 1], [0.1] * 10 + [0] * 70]
    probs, indptr = check.pack(rows)
    chosen = depround(probs, indptr, uniforms=check.tensor([number] * len(probs), torch.float64), backend=backend)
    assert [int(row.sum()) for row in chosen.split(list(map(len, rows)))] == [round(sum(row)) for row in rows]
    assert chosen[probs == 1].all() and not chosen[probs == 0].any()


def test_a_certain_arm_is_drawn_beside_one_that_vanishes_in_their_sum(check, backend):
    """2 - (1 + p) may round to more than 1 - p; (1 - 1) + (1 - p) cannot."""
    probs, indptr = check.pack([[1, p] for p in np.logspace(-17, -9, 30)])
    uniforms = check.tensor([1 - 2.0**-53] * len(probs), torch.float64)
    assert torch.equal(depround(probs, indptr, uniforms=uniforms, backend=backend), probs == 1)


@pytest.mark.parametrize("places", [range(7), [0, 1, 40, 63, 64, 100, 129]], ids=["short", "three tiles"])
def test_frequencies_correlations_and_independent_rows(check, backend, places):
    trials, probs = 10_000, np.array([0.3, 0.9, 0.5, 1, 0.7, 0.2, 0.4])
    row = np.zeros(places[-1] + 1)
    row[places] = probs
    chosen = depround(*check.pack([row] * trials), seed=0, backend=backend)
    masks = chosen.view(trials, -1).cpu().numpy()
    assert (masks.sum(1) == 4).all()
    laws.assert_rates(masks.sum(0), trials, row)
    laws.assert_no_positive_correlation(masks[:, places], probs)
    laws.assert_independent(masks[::2, 0], masks[1::2, 0], [0.7, 0.3])


def test_a_million_arms_are_reached_at_their_rates(check, backend):
    probs, indptr = check.pack([np.repeat([0.001, 0.003, 0.0005, 0.0035], 250_000)])
    chosen = depround(probs, indptr, seed=0, backend=backend).cpu()
    assert chosen.sum() == 2000
    assert (chosen.view(4, -1).sum(1) - torch.tensor([250, 750, 125, 875])).abs().max() <= 4
    laws.assert_rates(chosen.view(-1, 8).sum(0), 125_000, np.full(8, 0.002))


@pytest.mark.parametrize("rows", [[], [[], []]])
def test_no_arms(check, rows):
    assert check.depround_error(rows) == 0


@pytest.mark.parametrize(("state", "count"), [(0, 1), (1, 0), (2**32, 5), (stream_start(0), 3000)])
def test_random_numbers_are_the_shared_ones(check, state, count):
    assert check.uniforms_error(state, count) == 0
