"""Tensors on memory that cannot be written to. torch has no such flag, and a write would end the process."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

_WRITING_OPERATORS = ("__setitem__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__")
"""The others, such as `/=`, arrive under their methods' names, such as `div_`."""


def as_tensor(values: np.ndarray) -> Tensor:
    """On the same memory."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        tensor = torch.from_numpy(values)
    return tensor if values.flags.writeable else tensor.as_subclass(ReadOnly)


class ReadOnly(Tensor):
    """It refuses changes in place, and so do its views. All that is computed or copied from it is a plain tensor."""

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(isinstance(target, cls) for target in tree_leaves(_written(function, args, kwargs))):
            raise ValueError('this tensor lies on a read-only array: change a copy, or load it with mmap_mode="c"')
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*args, **kwargs)
            sources = [given for given in tree_leaves([args, kwargs]) if isinstance(given, cls)]
            if type(result) is tuple:
                return tuple(_guarded(part, sources) for part in result)
            return _guarded(result, sources)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)


def _written(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The arguments that a call changes, by torch's conventions."""
    name = getattr(function, "__name__", "").partition(".")[0]
    if name in _WRITING_OPERATORS or (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace"):
        return (*args, *kwargs.values())[:1]
    return kwargs.get("out")


def _guarded(result: Any, sources: list[ReadOnly]) -> Any:
    if isinstance(result, np.ndarray) and any(np.may_share_memory(result, source.numpy()) for source in sources):
        result.flags.writeable = False
    is_dense = type(result) is Tensor and result.layout == torch.strided
    if is_dense and any(result.untyped_storage() is source.untyped_storage() for source in sources):
        return result.as_subclass(ReadOnly)
    return result
