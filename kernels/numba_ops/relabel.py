"""Local numbers in order of first appearance. That order is sequential, so one thread does it."""

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.backend import UNSEEN
from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, serial

_AHEAD = 32


@serial
def number_ids(ids: Array, table: Array, base: int, local: Array, new: Array) -> int:
    count = 0
    for i in range(len(ids)):
        prefetch(table, ids[min(i + _AHEAD, len(ids) - 1)])
        node = ids[i]
        if node < 0:
            local[i] = -1
            continue
        # No branch on whether the node is new: that is as good as random.
        known = table[node]
        local[i] = table[node] = min(known, base + count)
        new[count] = node
        count += known == UNSEEN
    return count


def relabel(ids: Tensor, table: Tensor, base: int, static: bool) -> tuple[Tensor, Tensor]:
    local, new = np.empty(ids.shape[0], np.int64), np.empty(ids.shape[0], np.int64)
    count = number_ids(ids.numpy(), table.numpy(), base, local, new)
    if static:
        new[count:] = -1
    return torch.from_numpy(local), torch.from_numpy(new if static else new[:count])
