"""Copies of rows, and of whole tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from thanos_gnn.kernels.types import Workspace


def gather(values: Tensor, ids: Tensor, workspace: Workspace) -> Tensor:
    return values.index_select(0, ids)


def copies(tensors: Sequence[Tensor], workspace: Workspace) -> list[Tensor]:
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
