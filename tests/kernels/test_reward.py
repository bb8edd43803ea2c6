import numpy as np
import pytest
import torch

from thanos_gnn.kernels.check import TOLERANCE

pytestmark = pytest.mark.parametrize("normalized", [False, True])


def rewards(check, h, sources, normalized):
    ids, rowptr = check.pack(sources, torch.int64)
    return check.ops.thanos_reward(check.tensor(h), rowptr, ids, check.tensor([1] * len(ids)), normalized).cpu()


@pytest.mark.parametrize(("features", "scale"), [(1, 1), (7, 1e-6), (256, 1e6), (1100, 1)])
def test_rows_of_any_length_with_padding(check, normalized, features, scale):
    random = np.random.default_rng(0)
    sources = [random.integers(-1, 12, degree) for degree in (0, 1, 2, 3, 3, 4, 17, 70)] + [[-1, -1], [3, -1]]
    h = scale * random.normal(1.5, 1, (12, features))
    assert check.reward_error(h, sources, normalized) <= TOLERANCE


def test_worked_example(check, normalized):
    actual = rewards(check, [[3, 4], [1, 2], [-3, -4], [0, 0]], [[0], [0, -1, 1], [0, 2], [3]], normalized)
    expected = [1, 11 / 13, 0, 11 / 13, 0, 0, 0] if normalized else [25, 11, 0, 11, 0, 0, 0]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_equal_messages_earn_the_most(check, normalized):
    h = np.random.default_rng(0).normal(size=(20, 33))
    actual = rewards(check, h, [[node] * 3 for node in range(20)], normalized)
    np.testing.assert_allclose(actual, 1 if normalized else (h**2).sum(1).repeat(3), rtol=TOLERANCE)
    assert not normalized or actual.max() <= 1


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_message_is_never_hidden_and_stays_in_its_row(check, normalized, bad):
    actual = rewards(check, [[bad, 1], [1, 2], [2, 1], [1, bad]], [[0, 1, -1], [1, -1, 2]], normalized)
    assert actual.isfinite().tolist() == [False, False, True, True, True, True]
    assert actual[2] == actual[4] == 0


def test_overflow_is_never_hidden_as_0(check, normalized):
    assert (rewards(check, [[3e30, 1], [1e30, 1]], [[0, 1]], normalized) != 0).all()


@pytest.mark.parametrize("sources", [[], [[], []]])
def test_no_edges(check, normalized, sources):
    assert check.reward_error(np.ones((2, 3)), sources, normalized) == 0
