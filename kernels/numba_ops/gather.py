"""Copies of rows, and of whole tensors."""

from collections.abc import Sequence
from itertools import starmap

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.numba_ops.buffers import LARGE, recycled
from thanos_gnn.kernels.numba_ops.lanes import prefetch, stream
from thanos_gnn.kernels.numba_ops.launch import Array, inner, launch, share, threaded
from thanos_gnn.kernels.types import Workspace

_AHEAD = 32
"""Single values between starting a load and using it."""
_LINES = 64
"""Cache lines that are asked for together."""
_PAGES = 64
"""Rows whose pages are looked up together."""
_FEW_IDS = 4096
"""Below this many single values, torch's shorter call wins."""
_PAST_CACHE = 2**25
"""Bytes from which a result would not stay in the processor's cache."""
_DTYPES = {getattr(torch, name): getattr(np, name) for name in ("float16", "float32", "float64", "int32", "int64")}


@inner
def take(values: Array, ids: Array, first: int, last: int, padding: int, out: Array) -> int:
    """`out[i] = values[ids[i]]` from `first` to `last`. Returns how many ids were out of range, and got `padding`.

    A prefetch holds up the instructions behind it until its page is found. In a loop this tight those waits overlap.
    """
    missing = 0
    for i in range(np.uint64(first), np.uint64(last)):
        prefetch(values, ids[min(i + np.uint64(_AHEAD), np.uint64(last - 1))])
        if np.uint64(ids[i]) < np.uint64(len(values)):
            out[i] = values[np.uint64(ids[i])]
        else:
            out[i], missing = padding, missing + 1
    return missing


@threaded
def look_up(part: int, parts: int, values: Array, ids: Array, padding: int, out: Array) -> int:
    first, last = share(part, parts, len(ids))
    return take(values, ids, first, last, padding, out)


@threaded
def _gather(part: int, parts: int, values: Array, ids: Array, out: Array, streaming: bool) -> int:
    """Returns how many ids were out of range, which are skipped.

    Rows go in groups. While one is copied the next is loaded, from pages that were looked up before.
    """
    begin, end = share(part, parts, len(ids))
    width, bad, warmed = values.shape[1], 0, begin
    step, reach = max(_LINES // (width // 16 + 2), 1), min(width, 16 * _LINES)
    for first in range(begin, end, step):
        if first + 2 * step > warmed:
            for i in range(warmed, min(warmed + _PAGES, end)):
                prefetch(values, ids[np.uint64(i)] * width)
            warmed += _PAGES
        for i in range(first + step, min(first + 2 * step, end)):
            at = ids[np.uint64(i)] * width
            for word in range(0, reach, 16):
                prefetch(values, at + word)
            prefetch(values, at + reach - 1)
        for i in range(first, min(first + step, end)):
            row = ids[np.uint64(i)]
            if not 0 <= row < len(values):
                bad += 1
            elif streaming:
                for word in range(0, width, 4):
                    stream(values, row * width + word, out, i * width + word)
            else:
                for word in range(width):
                    out[np.uint64(i), word] = values[np.uint64(row), word]
    return bad


def gather(values: Tensor, ids: Tensor, workspace: Workspace) -> Tensor:
    """Wide rows are copied as 32-bit words, and labels as one of 64. The rest is left to torch, as is any error."""
    count, shape, dtype = ids.shape[0], values.shape, _DTYPES.get(values.dtype)
    size = values.nbytes // max(shape[0], 1)
    wide, single = size >= 64 and size % 4 == 0, size == 8 and count >= _FEW_IDS
    if (wide or single) and dtype and values.is_contiguous() and not values.requires_grad:
        if single:
            out = recycled(workspace, ("rows", size), np.int64, count)
            bad = launch(look_up, 10 * count, np.ndarray(shape[0], np.int64, values.numpy()), ids.numpy(), 0, out)
        else:
            words = np.ndarray((shape[0], size // 4), np.int32, values.numpy())
            out = recycled(workspace, ("rows", size), np.int32, count, size // 4)
            streaming = out.nbytes >= _PAST_CACHE and size % 16 == 0 and out.ctypes.data % 16 == 0
            bad = launch(_gather, count * (10 + size // 8), words, ids.numpy(), out, streaming)
        if not bad:
            return torch.from_numpy(out.view(dtype).reshape(count, *shape[1:]))
    return values.index_select(0, ids)


def copies(tensors: Sequence[Tensor], workspace: Workspace) -> list[Tensor]:
    def copy(position: int, tensor: Tensor) -> Tensor:
        if tensor.nbytes < LARGE or tensor.dtype not in _DTYPES:
            return tensor.clone(memory_format=torch.contiguous_format)
        return torch.from_numpy(recycled(workspace, position, _DTYPES[tensor.dtype], *tensor.shape)).copy_(tensor)

    return list(starmap(copy, enumerate(tensors)))
