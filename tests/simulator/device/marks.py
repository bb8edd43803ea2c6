"""All memory is the host's. A mark on a storage says that it stands for a GPU's, or for pinned memory."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.nn.parameter import is_lazy
from torch.utils._python_dispatch import _disable_current_modes

CUDA = torch.device("cuda", 0)
_ON_GPU, _PINNED = "simulated_on_gpu", "simulated_pinned"


class ThreadState(threading.local):
    to_gpu: bool | None = None
    """Where the operation in hand puts its result, if a factory or a move has said so."""
    last_on_gpu = False
    """Where the latest operation ran."""
    saving = False
    stream: Any = None
    capture: Any = None
    """The graph that is being recorded."""

    @contextmanager
    def holding(self, name: str, value: Any) -> Iterator[None]:
        before = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, before)


thread = ThreadState()


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def storages(tensor: Tensor) -> list[UntypedStorage]:
    """That of the values comes first."""
    if tensor.layout == torch.strided:
        return [tensor.untyped_storage()]
    parts: tuple[Tensor, ...]
    with _disable_current_modes(), torch.no_grad():
        tensor = tensor.detach()
        if tensor.layout == torch.sparse_coo:
            parts = tensor._values(), tensor._indices()
        elif tensor.layout == torch.sparse_csr:
            parts = tensor.values(), tensor.crow_indices(), tensor.col_indices()
        else:
            parts = tensor.values(), tensor.ccol_indices(), tensor.row_indices()
    return [part.untyped_storage() for part in parts]


def _has(tensor: Tensor, mark: str) -> bool:
    try:
        return mark in vars(storages(tensor.data if is_lazy(tensor) else tensor)[0])
    except RuntimeError:  # a wrapper with no storage of its own
        return False


def _mark(tensor: Tensor, mark: str) -> Tensor:
    for storage in storages(tensor):
        vars(storage)[mark] = True
    return tensor


def is_on_gpu(tensor: Tensor) -> bool:
    return _has(tensor, _ON_GPU)


def is_pinned(tensor: Tensor) -> bool:
    return _has(tensor, _PINNED)


def mark_on_gpu(tensor: Tensor) -> Tensor:
    """Put the tensor and all its views on the simulated GPU, without a copy."""
    return _mark(tensor, _ON_GPU)


def mark_pinned(tensor: Tensor) -> Tensor:
    return _mark(tensor, _PINNED)
