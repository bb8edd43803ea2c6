import numpy as np
import pytest

from thanos_gnn.kernels.check import TOLERANCE


@pytest.mark.parametrize(("width", "weighted"), [(1, True), (47, False), (130, True)])
def test_rows_of_any_length_in_any_order(check, width, weighted):
    random = np.random.default_rng(0)
    sources = [random.integers(9, size=degree) for degree in (0, 1, 3, 33, 2500, 0)]
    values = random.normal(size=(9, width)) * 1e20  # past the range of float16
    assert check.sum_rows_error(values, sources, [5, 4, -1, 1, 3, 4, 0, 2], weighted) <= TOLERANCE


@pytest.mark.parametrize(("sources", "rows"), [([[0]], []), ([[], []], [1, -1])])
def test_no_rows_or_no_arms(check, sources, rows):
    assert check.sum_rows_error([[1], [2]], sources, rows, False) == 0
