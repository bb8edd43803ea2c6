"""How well scores rank the positives first. scikit-learn's values, without its stable argsort for every class."""

from typing import NamedTuple

import numpy as np


class Ranking(NamedTuple):
    roc_auc: float
    """The share of pairs of a positive and a negative that are in order. A tie counts half."""
    average_precision: float
    """The mean over the positives of the precision among all that score as high."""


def ranking(true: np.ndarray, scores: np.ndarray) -> Ranking:
    yes, no = np.sort(scores[true != 0]), np.sort(scores[true == 0])
    lower = no.searchsorted(yes)
    right, wrong = len(yes) - yes.searchsorted(yes), len(no) - lower
    in_order = (lower + no.searchsorted(yes, "right")).mean() / (2 * len(no))
    return Ranking(float(in_order), float((right / (right + wrong)).mean()))
