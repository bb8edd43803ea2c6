"""How near a back end's result must be to the reference's."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

TOLERANCE = 1e-4
"""The largest relative error of any value."""

BOUNDARY = 1e-5
"""Picks may differ from the reference's only if moving the row's random numbers this far explains it."""

CAP_BOUNDARY = 1e-6
"""Likewise for moving the probability from which `draw` caps an arm."""

SHIFTS = (0.0, -BOUNDARY, BOUNDARY)
TINY = 1e-30  # probabilities near float32's underflow are compared absolutely

Array = NDArray[Any]


class Mismatch(AssertionError):
    """A discrete result differs from the reference's."""


def relative_error(actual: Tensor, expected: ArrayLike, floor: float) -> float:
    """The largest |actual - expected| / max(|expected|, floor). NaN counts as an infinite error."""
    got, wanted = array(actual).astype(np.float64), np.asarray(expected, np.float64)
    require_equal("shape", got.shape, wanted.shape)
    require_equal("dtype", str(actual.dtype), "torch.float32")
    differ = got != wanted
    with np.errstate(invalid="ignore"):
        errors = abs(got[differ] - wanted[differ]) / np.maximum(abs(wanted[differ]), floor)
    return float(np.where(np.isnan(errors), np.inf, errors).max(initial=0))


def require_equal(what: str, actual: ArrayLike, expected: ArrayLike) -> None:
    """A scalar `expected` stands for every element."""
    got, wanted = np.asarray(actual), np.asarray(expected)
    if wanted.ndim and got.shape != wanted.shape:
        raise Mismatch(f"{what}: shape {got.shape}, not {wanted.shape}")
    if len(wrong := np.flatnonzero(got != wanted)):
        at = wrong[0]
        raise Mismatch(f"{what}: {got.flat[at]}, not {np.broadcast_to(wanted, got.shape).flat[at]}, at {at}")


def array(values: Tensor) -> Array:
    return values.detach().cpu().numpy()


def shifted(numbers: Array | float, by: float) -> Array:
    return np.clip(numbers + by, 0, np.nextafter(1, 0))
