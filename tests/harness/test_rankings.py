import numpy as np
import pytest
from sklearn import metrics

from thanos_gnn.harness.training.tasks.rankings import ranking


@pytest.mark.parametrize("levels", [1, 3, 10**6])
@pytest.mark.parametrize("positives", [1, 20, 99])
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_rankings_are_scikit_learns_even_with_ties(levels, positives, dtype):
    rng = np.random.default_rng(0)
    true, scores = (rng.permutation(100) < positives).astype(dtype), np.float32(rng.integers(levels, size=100))
    expected = metrics.roc_auc_score(true, scores), metrics.average_precision_score(true, scores)
    assert ranking(true, scores) == pytest.approx(expected, abs=1e-12)
