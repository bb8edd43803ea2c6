"""Local numbers in order of first appearance. That order is sequential, so one thread does it."""

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.numba_ops.launch import Array, launch, threaded
from thanos_gnn.kernels.numba_ops.numbering import number


@threaded
def _relabel(part: int, parts: int, ids: Array, table: Array, base: int, nodes: Array) -> int:
    return number(table, True, ids[:0], nodes, base, ids, ids)


def relabel(ids: Tensor, table: Tensor, base: int, static: bool) -> tuple[Tensor, Tensor]:
    local, nodes = ids.numpy().copy(), np.empty(base + ids.shape[0], np.int64)  # the first `base` stay untouched
    count = launch(_relabel, 0, local, table.numpy(), base, nodes)
    if static:
        nodes[count:] = -1
    return torch.from_numpy(local), torch.from_numpy(nodes[base : None if static else count])
