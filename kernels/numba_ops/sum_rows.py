"""Sums of 16-bit values over whole rows of a graph. A thread owns a range of the rows that it writes."""

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.numba_ops.lanes import from_bfloat16, prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, launch, share, summing

_AHEAD = 8


@summing
def _sum(
    part: int, parts: int, values: Array, indptr: Array, indices: Array, rows: Array, weight: Array, out: Array
) -> int:
    """Returns 1 if it met a source that is no node."""
    first, last = share(part, parts, len(rows))
    width = values.shape[1]
    for i in range(first, last):
        total = out[i]
        total[:] = 0
        if rows[i] < 0:
            continue
        stop = indptr[rows[i] + 1]
        for arm in range(indptr[rows[i]], stop):
            coming = np.int64(indices[min(arm + _AHEAD, stop - 1)]) * width
            for f in range(0, min(width + 31, 256), 32):
                prefetch(values, coming + f)
            source = np.uint64(np.int64(indices[arm]))
            if source >= np.uint64(len(values)):
                return 1
            value, factor = values[source], weight[arm] if len(weight) else np.float32(1)
            for f in range(width):
                total[f] += factor * from_bfloat16(value[f])
    return 0


def sum_rows(values: Tensor, indptr: Tensor, indices: Tensor, rows: Tensor, weight: Tensor | None) -> Tensor:
    out = torch.empty(rows.shape[0], values.shape[1], dtype=torch.float32, device="cpu")
    tensors = values.view(torch.int16), indptr, indices, rows, out.new_empty(0) if weight is None else weight, out
    arms = rows.shape[0] * indices.shape[0] // indptr.shape[0]
    if launch(_sum, arms * (10 + values.shape[1] // 4), *(tensor.numpy() for tensor in tensors)):
        raise checks.stray_source(values.shape[0])
    return out
