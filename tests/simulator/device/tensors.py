"""The functions and methods of torch that name a device, or cross between two. Each takes the place of torch's own."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import _disable_current_modes

from tests.simulator.device.graphs import is_capturing, wait
from tests.simulator.device.marks import CUDA, is_on_gpu, is_pinned, mark_on_gpu, mark_pinned, thread

_Base: Any = torch._C.TensorBase
_Factory = Callable[..., Tensor]
_is_shared, _deepcopy, _reduce, _save = Tensor.is_shared, Tensor.__deepcopy__, Tensor.__reduce_ex__, torch.save
_group: Any = torch._C._group_tensors_by_device_and_dtype
_FILLED = "empty", "zeros", "ones", "full"
_RANDOM = "rand", "randn", "randint"
_FACTORIES = (
    *_FILLED,
    *_RANDOM,
    *(f"{name}_like" for name in (*_FILLED, *_RANDOM)),
    *("arange", "linspace", "logspace", "eye", "randperm", "empty_strided", "scalar_tensor"),
    *("sparse_coo_tensor", "sparse_csr_tensor"),
)


def _kind(device: Any) -> str | None:
    if device is None:
        return None
    return "cuda" if isinstance(device, int) else torch.device(device).type


def _factory(create: _Factory) -> _Factory:
    @wraps(create)
    def create_on_device(*args: Any, **kwargs: Any) -> Tensor:
        if kwargs.pop("pin_memory", False):
            return pin_memory(create_on_device(*args, **kwargs))
        if (kind := _kind(kwargs.get("device"))) not in ("cpu", "cuda"):
            return create(*args, **kwargs)
        with thread.holding("to_gpu", kind == "cuda"):
            return create(*args, **kwargs | {"device": "cpu"})

    return create_on_device


def _converter(convert: _Factory) -> _Factory:
    """For `tensor` and `as_tensor`, which copy their data to the device."""

    @wraps(convert)
    def convert_on_device(data: Any, *args: Any, device: Any = None, **kwargs: Any) -> Tensor:
        if kwargs.pop("pin_memory", False):
            return pin_memory(convert_on_device(data, *args, device=device, **kwargs))
        if device is None and isinstance(data, Tensor) and is_on_gpu(data):
            device = CUDA
        if _kind(device) not in ("cpu", "cuda"):
            return convert(data, *args, device=device, **kwargs)
        if isinstance(data, Tensor):
            return convert(data.to(device), *args, device="cpu", **kwargs)
        return convert(data, *args, device="cpu", **kwargs).to(device)

    return convert_on_device


def new_tensor(self: Tensor, data: Any, dtype: torch.dtype | None = None, device: Any = None, **kwargs: Any) -> Tensor:
    dtype, device = dtype or self.dtype, self.device if device is None else device
    if isinstance(data, Tensor):
        return data.detach().to(device, dtype, copy=True)
    return torch.tensor(data, dtype=dtype, device=device, **kwargs)


class _Move(torch.autograd.Function):
    """A copy to the other device, whose gradient comes back."""

    @staticmethod
    def forward(context: Any, source: Tensor, to_gpu: bool, options: dict[str, Any]) -> Tensor:
        context.origin = source.device, source.dtype
        with thread.holding("to_gpu", to_gpu):
            moved = _Base.to(source, **options | {"copy": True})
        return mark_on_gpu(moved) if to_gpu else moved

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.to(*context.origin), None, None


def to(self: Tensor, *args: Any, **options: Any) -> Tensor:
    if args and isinstance(args[0], Tensor):
        args = args[0].device, args[0].dtype, *args[1:]
    elif args and isinstance(args[0], torch.dtype):
        args = None, *args
    options = dict(zip(("device", "dtype", "non_blocking", "copy"), args, strict=False)) | options
    if _kind(options.get("device")) not in ("cpu", "cuda"):
        return _Base.to(self, **options)
    to_gpu = _kind(options.pop("device")) == "cuda"
    if to_gpu == is_on_gpu(self):
        return _Base.to(self, **options)
    if is_lazy(self):  # it refuses most methods
        self = self.data
    if self.numel() and (not options.get("non_blocking") or (is_capturing() and not is_pinned(self))):
        wait("copy to the device" if to_gpu else "copy to the host")
    return _Move.apply(self, to_gpu, options)


def numpy(self: Tensor, *, force: bool = False) -> Any:
    if is_on_gpu(self) and not force:
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy it to the host.")
    return _Base.numpy(self.cpu(), force=force)


def tolist(self: Tensor) -> Any:
    if is_on_gpu(self):
        wait("tolist")
    with _disable_current_modes():
        return _Base.tolist(self)


def pin_memory(self: Tensor) -> Tensor:
    if is_on_gpu(self):
        raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")
    return self if is_pinned(self) else mark_pinned(self.clone())


def deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not is_on_gpu(self):
        return _deepcopy(self, memo)
    if id(self) not in memo:
        memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
    return memo[id(self)]


def reduce(self: Tensor, protocol: int) -> Any:
    """A pickled tensor comes back on the GPU. One that `torch.save` wrote comes back on the host."""
    if is_on_gpu(self) and type(self) is Tensor and not thread.saving:
        return _to_gpu, (self.cpu(),)
    return _reduce(self, protocol)


def _to_gpu(tensor: Tensor) -> Tensor:
    return tensor.to(CUDA)


def save(*args: Any, **kwargs: Any) -> None:
    with thread.holding("saving", True), _disable_current_modes():
        _save(*args, **kwargs)


def group(lists: Any, with_indices: bool = False) -> Any:
    """An optimizer moves a tensor of its learning rate to the device that this names for each group."""
    return {(found[0][0][0].device, dtype): found for (_, dtype), found in _group(lists, with_indices).items()}


FUNCTIONS = {
    **{name: _factory(getattr(torch, name)) for name in _FACTORIES},
    "tensor": _converter(torch.tensor),
    "as_tensor": _converter(torch.as_tensor),
    "save": save,
}
METHODS = {
    **{f"new_{name}": _factory(getattr(_Base, f"new_{name}")) for name in _FILLED},
    "new_tensor": new_tensor,
    "device": property(lambda self: CUDA if is_on_gpu(self) else _Base.device.__get__(self)),
    "is_cuda": property(is_on_gpu),
    "is_cpu": property(lambda self: not is_on_gpu(self) and _Base.is_cpu.__get__(self)),
    "is_pinned": is_pinned,
    "is_shared": lambda self: is_on_gpu(self) or _is_shared(self),
    "to": to,
    "cpu": lambda self: to(self, "cpu"),
    "cuda": lambda self, device=None, non_blocking=False: to(self, CUDA, non_blocking=non_blocking),
    "numpy": numpy,
    "tolist": tolist,
    "pin_memory": pin_memory,
    "record_stream": lambda self, stream: None,
    "__deepcopy__": deepcopy,
    "__reduce_ex__": reduce,
}
