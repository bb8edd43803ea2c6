"""Sums of 16-bit values over whole rows of a graph, a chunk of their arms at a time."""

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import chunks, expand


def sum_rows(values: Tensor, indptr: Tensor, indices: Tensor, rows: Tensor, weight: Tensor | None) -> Tensor:
    starts = indptr[rows.clamp(min=0)]
    row, place = expand(indptr[rows + 1] - starts)  # row -1 starts and stops at 0
    arms = starts[row] + place
    out = torch.zeros(len(rows), values.shape[1], dtype=torch.float32, device=values.device)
    for part in chunks(len(arms), values.shape[1], values.device):
        chunk, reached = arms[part], row[part]
        messages = values.index_select(0, indices[chunk]).float()
        distinct, lengths = reached.unique_consecutive(return_counts=True)
        messages = messages if weight is None else messages.mul_(weight[chunk, None])
        out[distinct] += torch.segment_reduce(messages, "sum", lengths=lengths)  # in a fixed order, unlike index_add_
    return out
