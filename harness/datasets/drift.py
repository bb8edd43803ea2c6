"""Noticing features that have another size than in training, as after a change of units."""

from typing import Any

import numpy as np

_FACTOR = 10
_VALUES_READ, _VALUES_AT_ONCE, _LEAST_VALUES, _MOST_NOTES = 2**20, 2**15, 5, 10


def typical_sizes(x: np.ndarray) -> list[float]:
    """The geometric mean of each column's magnitudes, which a few outliers hardly move, from evenly spread rows.

    Zeros and gaps do not count, and a column with too few other values has the size 0.
    """
    rows, (counts, logs) = x[:: x.size // _VALUES_READ + 1], np.zeros((2, x.shape[1]))
    for block in np.array_split(rows, rows.size // _VALUES_AT_ONCE + 1):
        values = np.abs(block, dtype=np.float64)
        counted = np.isfinite(values) & (values > 0)
        counts += counted.sum(0)
        logs += np.log(np.where(counted, values, 1)).sum(0)
    return np.where(counts >= _LEAST_VALUES, np.exp(logs / np.maximum(counts, 1)), 0).tolist()


def drift_notes(schema: dict[str, Any], x: np.ndarray, name: str) -> list[str]:
    """One for each of the first few columns of `x`, as its file gives them, that the model knows at another size."""
    if schema["sizes"] is None:
        return []
    notes = []
    for place, (then, now) in enumerate(zip(schema["sizes"], typical_sizes(x), strict=True)):
        is_number = schema["kinds"] is None or schema["kinds"][place]["type"] == "number"
        if is_number and then and now and not 1 / _FACTOR < now / then < _FACTOR:
            column = repr(schema["features"][place]) if schema["features"] else f"in column {place}"
            notes.append(
                f"{name}: the feature {column} is typically {now:.3g}, and was {then:.3g} in training; "
                "check its units, or train again"
            )
    return notes[:_MOST_NOTES]
