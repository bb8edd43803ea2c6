"""Tensors that outlive a call: allocating them, and knowing that they are still one's own."""

import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

SMALL = 2**24
"""Fewer bytes are not worth a file."""

_BYTES_AT_ONCE = 2**24


@contextmanager
def outside_inference_mode() -> Iterator[None]:
    """A tensor that is made in inference mode can be neither changed nor saved for a gradient outside it."""
    if not torch.is_inference_mode_enabled():
        yield
        return
    grad_enabled = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(grad_enabled):
        yield


@outside_inference_mode()
def table(device: torch.device, dtype: type, *shape: int) -> Tensor:
    """Zeros. NumPy asks the system for huge pages and torch does not; random reads are much faster on them."""
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, dtype))
    return torch.zeros(shape, dtype=torch.from_numpy(np.zeros(0, dtype)).dtype, device=device)


def on_disk(dtype: Any, *shape: int, folder: str | os.PathLike[str] | None = None) -> np.ndarray:
    """Zeros in a nameless file, by default among the temporary files. The system can page them out at any size."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) < SMALL:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        try:  # claim the space, or a full disk would kill the process at a write to the map
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            place = folder or f"{tempfile.gettempdir()} (set by TMPDIR)"
            raise OSError(error.errno, f"cannot keep {size / 1e9:,.1f} GB in {place}: {error.strerror}") from None
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def runs_of(values: Any) -> Iterator[slice]:
    """All rows of an array or tensor, a few megabytes at a time."""
    step = max(_BYTES_AT_ONCE // max(values[:1].nbytes, 1), 1)
    return (slice(first, first + step) for first in range(0, len(values), step))


def versions(*tensors: Tensor) -> list[int]:
    """These move on when torch changes a tensor in place, except for one that was made in inference mode."""
    try:
        return [tensor._version for tensor in tensors]
    except RuntimeError:  # asking each first would double the cost
        return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


@outside_inference_mode()
def watched(tensor: Tensor) -> Tensor:
    """`tensor`, or a copy if `versions` could miss a change. Memory that NumPy also holds cannot be resized."""
    if tensor.untyped_storage().resizable() and not tensor.is_inference():
        return tensor
    return torch.from_numpy(tensor.numpy().copy()) if tensor.is_cpu else tensor.clone()  # for huge pages, as in `table`


def joined(vectors: Sequence[Tensor]) -> Tensor:
    """`torch.cat` of vectors of one type, only to be read: if they already lie end to end, it is their own memory."""
    first, *rest = [vector for vector in vectors if vector.numel()] or vectors[:1]
    if not rest:
        return first
    end, storage = first.data_ptr(), first.untyped_storage()
    for vector in (first, *rest):
        if vector.data_ptr() != end or not vector.is_contiguous():
            return torch.cat(list(vectors))
        end += vector.nbytes
    if end > storage.data_ptr() + storage.nbytes():
        return torch.cat(list(vectors))
    return first.as_strided([(end - first.data_ptr()) // first.itemsize], [1])


def parts_of(whole: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
    """`split` into tensors that autograd takes as unrelated, so that each may be changed in place.

    On the CPU each has a storage that ends where it does, so one that is resized cannot grow over the next.
    """
    if not whole.is_cpu:
        return whole.unsafe_split_with_sizes(sizes)
    values = whole.numpy()
    return [torch.from_numpy(values[start:stop]) for start, stop in pairwise(accumulate(sizes, initial=0))]


def alone(value: Any) -> Any:
    """`value`, or a copy if it is a part of a larger tensor, all of which would be saved with it."""
    dense = type(value) is Tensor and value.layout == torch.strided
    return value.detach().clone().requires_grad_(value.requires_grad) if dense and _is_part(value) else value


def _is_part(tensor: Tensor) -> bool:
    return tensor.untyped_storage().nbytes() > tensor.nbytes


def unshare(*tensors: Tensor) -> None:
    """`torch.multiprocessing` hands a child its parent's own memory, where pickling should give it a copy."""
    for tensor in tensors:
        if tensor.is_shared():
            tensor.data = tensor.clone()
