"""Copies of rows, and of whole tensors. torch's own kernels serve, and cost the host less than a launch of ours."""

from collections.abc import Sequence

import torch
from torch import Tensor

from thanos_gnn.kernels.backend import Workspace
from thanos_gnn.kernels.torch_ops.gather import gather

__all__ = ["copies", "gather", "pieces"]


def copies(tensors: Sequence[Tensor], workspace: Workspace) -> list[Tensor]:
    """One launch for each type."""
    made = {}
    for dtype in {tensor.dtype for tensor in tensors}:
        flat = [tensor.flatten() for tensor in tensors if tensor.dtype == dtype]
        made[dtype] = iter(pieces(torch.cat(flat), [tensor.shape[0] for tensor in flat]))
    return [next(made[t.dtype]) if t.dim() == 1 else next(made[t.dtype]).view(t.shape) for t in tensors]


def pieces(whole: Tensor, sizes: list[int]) -> list[Tensor]:
    """`split` into tensors that autograd takes as unrelated, so that each may be changed in place."""
    return [whole] if len(sizes) == 1 else [piece.data for piece in whole.split_with_sizes(sizes)]
