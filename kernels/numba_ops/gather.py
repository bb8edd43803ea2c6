"""Copies of rows, and of whole tensors."""

from collections.abc import Sequence
from itertools import starmap

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.backend import Workspace
from thanos_gnn.kernels.numba_ops.buffers import LARGE, recycled
from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, launch, share, threaded

_LINES_AHEAD = 128
_DTYPES = {getattr(torch, name): getattr(np, name) for name in ("float16", "float32", "float64", "int32", "int64")}


@threaded
def _gather(part: int, parts: int, values: Array, ids: Array, out: Array) -> int:
    """Returns how many ids were out of range, which are skipped."""
    first, last = share(part, parts, len(ids))
    width, bad = values.shape[1], 0
    ahead = max(_LINES_AHEAD // (width // 16 + 1), 1)
    for i in range(first, last):
        coming = ids[min(i + ahead, last - 1)] * width
        for word in range(0, min(width, 16 * _LINES_AHEAD), 16):
            prefetch(values, coming + word)
        prefetch(values, coming + width - 1)
        if not 0 <= ids[i] < len(values):
            bad += 1
            continue
        row, copy = values[ids[i]], out[i]
        for word in range(width):
            copy[word] = row[word]
    return bad


def gather(values: Tensor, ids: Tensor, workspace: Workspace) -> Tensor:
    """Rows are copied as 32-bit words. Anything else is left to torch, as are narrow rows and a bad id's error."""
    count, shape, dtype = ids.shape[0], values.shape, _DTYPES.get(values.dtype)
    width, rest = divmod(values.nbytes // max(shape[0], 1), 4)
    if width >= 16 and not rest and dtype and values.is_contiguous() and not values.requires_grad:
        words = np.ndarray((shape[0], width), np.int32, values.numpy())
        out = recycled(workspace, ("rows", width), np.int32, count, width)
        if not launch(_gather, count * (10 + width // 2), words, ids.numpy(), out):
            return torch.from_numpy(out.view(dtype).reshape(count, *shape[1:]))
    return values.index_select(0, ids)


def copies(tensors: Sequence[Tensor], workspace: Workspace) -> list[Tensor]:
    def copy(position: int, tensor: Tensor) -> Tensor:
        if tensor.nbytes < LARGE or tensor.dtype not in _DTYPES:
            return tensor.clone(memory_format=torch.contiguous_format)
        return torch.from_numpy(recycled(workspace, position, _DTYPES[tensor.dtype], *tensor.shape)).copy_(tensor)

    return list(starmap(copy, enumerate(tensors)))
