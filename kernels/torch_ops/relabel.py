"""Local numbers for drawn nodes, without a sort."""

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import arange, where


def relabel(ids: Tensor, table: Tensor, base: int, static: bool) -> tuple[Tensor, Tensor]:
    real = where(ids >= 0)
    nodes = ids[real]
    # Every appearance bids its position. The first wins, unless the node has a number, which is lower still.
    bids = (base + arange(nodes)).int()
    table.scatter_reduce_(0, nodes, bids, "amin")
    new = nodes[table[nodes] == bids]
    table[new] = bids[: len(new)]
    local = torch.full_like(ids, -1).index_copy_(0, real, table[nodes].long())
    return local, torch.nn.functional.pad(new, (0, len(ids) - len(new)), value=-1) if static else new
