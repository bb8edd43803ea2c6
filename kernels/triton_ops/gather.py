"""Copies of rows, and of whole tensors. torch's own kernels serve, and cost the host less than a launch of ours."""

from collections.abc import Sequence

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.gather import gather
from thanos_gnn.kernels.types import Workspace

__all__ = ["copies", "gather", "pieces"]


def copies(tensors: Sequence[Tensor], workspace: Workspace) -> list[Tensor]:
    """One launch for each type."""
    made = {}
    for dtype in {tensor.dtype for tensor in tensors}:
        own = [tensor for tensor in tensors if tensor.dtype == dtype]
        whole = torch.cat([row for tensor in own for row in _rows(tensor)])
        made[dtype] = iter(pieces(whole, [tensor.numel() for tensor in own]))
    return [next(made[t.dtype]) if t.dim() == 1 else next(made[t.dtype]).view(t.shape) for t in tensors]


def _rows(tensor: Tensor) -> Sequence[Tensor]:
    """Flattening a slice of columns would be a launch of its own."""
    return tensor.unbind() if tensor.dim() == 2 and not tensor.is_contiguous() else (tensor.flatten(),)


def pieces(whole: Tensor, sizes: list[int]) -> list[Tensor]:
    """`split` into tensors that autograd takes as unrelated, so that each may be changed in place."""
    return [whole] if len(sizes) == 1 else [piece.data for piece in whole.split_with_sizes(sizes)]
