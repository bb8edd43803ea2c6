"""Weighted gather-and-sum and its gradients. None of them builds a whole edges x features tensor."""

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import chunks, offsets, where


def aggregate(x: Tensor, rowptr: Tensor, sources: Tensor, weight: Tensor) -> Tensor:
    _, heads, features = x.shape
    real = sources >= 0
    if not real.all():  # a weight of 0 would let NaN through
        rowptr, sources, weight = offsets(real)[rowptr], sources[real], weight[real]
    if not len(sources) or not x.numel():
        return x.new_zeros(len(rowptr) - 1, heads, features)
    table, first = x.detach().flatten(0, 1), sources.long() * heads
    sums = [
        torch.nn.functional.embedding_bag(
            first + head, table, rowptr, mode="sum", per_sample_weights=column, include_last_offset=True
        )
        for head, column in enumerate(weight.detach().T.contiguous())
    ]
    return torch.stack(sums, 1) if heads > 1 else sums[0].unsqueeze_(1)


def aggregate_grad_x(grad: Tensor, rowptr: Tensor, sources: Tensor, weight: Tensor, num_sources: int) -> Tensor:
    """`aggregate` over the transposed edges, which a stable sort puts in a fixed order."""
    edges = where(sources >= 0)
    edges = edges[sources[edges].argsort(stable=True)]
    colptr = offsets(torch.bincount(sources[edges], minlength=num_sources))
    row = torch.repeat_interleave(rowptr.diff(), output_size=len(sources))
    return aggregate(grad, colptr, row[edges], weight[edges])


def aggregate_grad_weight(grad: Tensor, rowptr: Tensor, sources: Tensor, x: Tensor) -> Tensor:
    _, heads, features = x.shape
    row = torch.repeat_interleave(rowptr.diff(), output_size=len(sources))
    edges, out = where(sources >= 0), x.new_zeros(len(sources), heads)
    for part in chunks(len(edges), heads * features, x.device):
        at = edges[part]
        out[at] = x.index_select(0, sources[at]).mul_(grad.index_select(0, row[at])).sum(2)
    return out
