"""Copies of whole tensors. torch's `cat` makes many in one launch, and costs the host less than a kernel of ours."""

from collections.abc import Sequence

import torch
from torch import Tensor

from thanos_gnn.kernels.types import Workspace


def copies(tensors: Sequence[Tensor], workspace: Workspace) -> list[Tensor]:
    """One launch for each type."""
    made = {}
    for dtype in {tensor.dtype for tensor in tensors}:
        alike = [tensor for tensor in tensors if tensor.dtype == dtype]
        whole = torch.cat([row for tensor in alike for row in _rows(tensor)])
        made[dtype] = iter(pieces(whole, [tensor.numel() for tensor in alike]))
    return [next(made[t.dtype]) if t.dim() == 1 else next(made[t.dtype]).view(t.shape) for t in tensors]


def _rows(tensor: Tensor) -> Sequence[Tensor]:
    """Flattening a slice of columns would be a launch of its own."""
    return tensor.unbind() if tensor.dim() == 2 and not tensor.is_contiguous() else (tensor.flatten(),)


def pieces(whole: Tensor, sizes: list[int]) -> list[Tensor]:
    """`split` into tensors that autograd takes as unrelated, so that each may be changed in place."""
    return [whole] if len(sizes) == 1 else [piece.data for piece in whole.split_with_sizes(sizes)]
