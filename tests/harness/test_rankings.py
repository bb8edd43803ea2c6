import numpy as np
import pytest
from sklearn import metrics

from thanos_gnn.harness.training.tasks.rankings import average_precision, roc_auc


@pytest.mark.parametrize("levels", [1, 3, 10**6])
@pytest.mark.parametrize("positives", [1, 20, 99])
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_rankings_are_scikit_learns_even_with_ties(levels, positives, dtype):
    rng = np.random.default_rng(0)
    true, scores = (rng.permutation(100) < positives).astype(dtype), np.float32(rng.integers(levels, size=100))
    assert roc_auc(true, scores) == pytest.approx(metrics.roc_auc_score(true, scores), abs=1e-12)
    assert average_precision(true, scores) == pytest.approx(metrics.average_precision_score(true, scores), abs=1e-12)
