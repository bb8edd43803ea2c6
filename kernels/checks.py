"""Argument checks shared by the public kernels and the samplers. Each error names the argument and its value."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor


def whole_number(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}; got {value}")
    return int(value)


def positive_number(name: str, value: Any, maximum: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number; got {value!r}")
    if not (0 < float(value) <= maximum and math.isfinite(value)):
        bounds = "positive and finite" if maximum == math.inf else f"in (0, {maximum:g}]"
        raise ValueError(f"{name} must be {bounds}; got {value}")
    return float(value)


def rate(name: str, value: float) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be in [0, 1); got {value}")
    return float(value)


def one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
    return value


def seed_or_random(seed: int | None) -> int:
    """`seed`, or one drawn from torch's global generator."""
    return int(torch.randint(2**62, (), device="cpu")) if seed is None else whole_number("seed", seed, 0)


def as_tensor(name: str, values: Any) -> Tensor:
    """A tensor from a tensor, an array of any strides, or a sequence."""
    if isinstance(values, Tensor):
        return values
    try:
        return torch.from_numpy(np.require(values, requirements=["C", "W"]))
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a tensor, array or list of numbers; got {values!r:.80}") from None


def integers(name: str, values: Any) -> Tensor:
    """`values` as int32 or int64, not copied if they are already."""
    tensor = as_tensor(name, values)
    if tensor.dtype in (torch.int64, torch.int32):
        return tensor
    if tensor.numel() and (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool):
        raise TypeError(f"{name} must hold integers; got {tensor.dtype}, such as {tensor.flatten()[0].item()}")
    return tensor.long()


def vector(name: str, values: Any, length: int, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """`values` as a contiguous vector of `length` on `device`, outside any autograd graph."""
    tensor = as_tensor(name, values)
    if tensor.shape != (length,):
        raise ValueError(f"{name} must have shape [{length}]; got {list(tensor.shape)}")
    if tensor.requires_grad or tensor.dtype != dtype or tensor.device != device:
        tensor = tensor.detach().to(device, dtype)
    return tensor.contiguous()


def integer_vector(name: str, values: Any, length: int, device: torch.device) -> Tensor:
    """A `vector` of int64. Floats are refused, not rounded."""
    return vector(name, integers(name, values), length, device, torch.int64)


def attribute(check: Callable[[str, Any], Any]) -> Any:
    """A class's attribute that stores `check(name, value)` whenever it is set. Reading it costs nothing extra."""
    return _Checked(check)


class _Checked:
    def __init__(self, check: Callable[[str, Any], Any]) -> None:
        self._check = check

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = self._check(self._name, value)


def check_weights(name: str, weights: Tensor) -> None:
    check_all(name, weights, weights.isfinite() & (weights >= 0), "be finite and at least 0")


def check_ids(name: str, ids: Tensor, stop: int, start: int = 0) -> None:
    if ids.numel():
        low, high = map(Tensor.item, torch.aminmax(ids))
        if low < start or high >= stop:
            raise ValueError(f"{name} must lie in [{start}, {stop}); got {low if low < start else high}")


def stray_source(num_nodes: int) -> ValueError:
    """For a graph whose sources were not read beforehand, or have been overwritten since."""
    return ValueError(
        f"the graph's indices hold an id outside [0, {num_nodes}): its indices.npy is damaged, or its memory was "
        "overwritten; restore it, or build the graph again"
    )


def check_all(name: str, values: Tensor, valid: Tensor, rule: str) -> None:
    """Raise for the first of `values` that is not `valid`."""
    if not valid.all():
        at = int(valid.logical_not().nonzero()[0])
        raise ValueError(f"{name} must {rule}; got {values[at].item()} at position {at}")


def check_indptr(indptr: Tensor, num_edges: int) -> None:
    if indptr.dim() != 1 or not len(indptr):
        raise ValueError(f"indptr must be a vector of rows + 1 offsets; got shape {list(indptr.shape)}")
    if indptr[0] != 0 or indptr[-1] != num_edges:
        raise ValueError(f"indptr must run from 0 to {num_edges}; got {int(indptr[0])} to {int(indptr[-1])}")
    check_all("indptr", indptr, indptr.diff(prepend=indptr[:1]) >= 0, "never decrease")
