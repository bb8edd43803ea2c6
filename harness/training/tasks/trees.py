"""scikit-learn's boosted trees, within a budget that lets every run afford them."""

from collections.abc import Callable
from typing import Any

import numpy as np

Predictor = Callable[[np.ndarray], np.ndarray]

_MOST_COLUMNS, _MOST_TREES = 256, 600
_LEAST_ROUNDS, _MOST_ROUNDS = 15, 100


def boosted(x: np.ndarray, y: np.ndarray, num_classes: int) -> Predictor:
    """It gives the outputs that a network would: logits, or with no classes a column of numbers.

    `y` has a class or a number for each row of `x`, or a 0 or 1 for each row and class.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    is_single = num_classes > 0 and y.ndim == 1
    columns = _most_telling(x, y[:, None] == np.arange(num_classes) if is_single else y.reshape(len(y), -1))
    x = x[:, columns]
    rounds = int(np.clip(_MOST_TREES // max(num_classes, 1), _LEAST_ROUNDS, _MOST_ROUNDS))
    options: dict[str, Any] = {
        "max_iter": rounds,
        "learning_rate": min(10 / rounds, 0.3),
        "min_samples_leaf": int(np.clip(len(x) // 50, 1, 20)),
        "max_features": min(max(32 / len(columns), 0.25), 1.0),
        "l2_regularization": 1.0,
        "early_stopping": False,
        "random_state": 0,
    }
    if not num_classes:
        fitted = HistGradientBoostingRegressor(**options).fit(x, y)
        return lambda asked: fitted.predict(asked[:, columns])[:, None]

    def log_chances(labels: np.ndarray, count: int) -> Predictor:
        seen = np.unique(labels)
        trees = HistGradientBoostingClassifier(**options).fit(x, labels) if len(seen) > 1 else None

        def predict(asked: np.ndarray) -> np.ndarray:
            chances = np.zeros((len(asked), count))
            chances[:, seen] = 1 if trees is None else trees.predict_proba(asked[:, columns])
            return np.log(chances + 1e-30)

        return predict

    if is_single:
        return log_chances(y, num_classes)
    each = [log_chances(labels.astype(int), 2) for labels in y.T]
    return lambda asked: np.hstack([np.diff(predict(asked)) for predict in each])


def _most_telling(x: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The columns with the highest squared correlations. The trees' time grows with their number."""
    x, centred = x / np.abs(x).max(0).clip(1e-30), (targets - targets.mean(0)).astype(np.float32)
    squares = np.square(centred.T @ x, dtype=np.float64) / np.maximum(centred.var(0), 1e-30)[:, None]
    return np.sort(np.argsort(-squares.sum(0) / np.maximum(x.var(0), 1e-30), kind="stable")[:_MOST_COLUMNS])
