"""How well scores rank the positives first. scikit-learn's values, without its stable argsort for every class."""

import numpy as np


def roc_auc(true: np.ndarray, scores: np.ndarray) -> float:
    """The share of pairs of a positive and a negative that are in order. A tie counts half."""
    yes, no = _sorted_apart(true, scores)
    return float((no.searchsorted(yes, "left") + no.searchsorted(yes, "right")).mean() / (2 * len(no)))


def average_precision(true: np.ndarray, scores: np.ndarray) -> float:
    """The mean over the positives of the precision among all that score as high."""
    yes, no = _sorted_apart(true, scores)
    right, wrong = (len(side) - side.searchsorted(yes) for side in (yes, no))
    return float((right / (right + wrong)).mean())


def _sorted_apart(true: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.sort(scores[true != 0]), np.sort(scores[true == 0])
