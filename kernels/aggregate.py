"""Weighted gather-and-sum as a differentiable function."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from thanos_gnn.kernels.backend import Backend


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, rowptr: Tensor, sources: Tensor, ops: Backend) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight, rowptr, sources)
        ctx.ops, ctx.num_sources = ops, len(x)
        return ops.aggregate(x, rowptr, sources, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, rowptr, sources = ctx.saved_tensors
        grad = grad.contiguous()
        grad_x = grad_weight = None
        if ctx.needs_input_grad[0]:
            grad_x = ctx.ops.aggregate_grad_x(grad, rowptr, sources, weight, ctx.num_sources)
        if ctx.needs_input_grad[1]:
            grad_weight = ctx.ops.aggregate_grad_weight(grad, rowptr, sources, x)
        return grad_x, grad_weight, None, None, None


def aggregate(x: Tensor, weight: Tensor, rowptr: Tensor, sources: Tensor, ops: Backend) -> Tensor:
    """`Backend.aggregate` with gradients in `x` and `weight`. It sums in float32 and returns x's dtype."""
    out = _Aggregate.apply(x.float().contiguous(), weight.float().contiguous(), rowptr, sources, ops)
    return out.to(x.dtype)
