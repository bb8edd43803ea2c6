"""Weighted gather-and-sum as a differentiable function."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from thanos_gnn.kernels.backend import Backend


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, own_weight: Tensor | None, own: slice, ops: Backend, *edges: Tensor
    ) -> Tensor:
        ctx.save_for_backward(x if any(ctx.needs_input_grad[1:3]) else None, weight, own_weight, *edges)
        ctx.ops, ctx.own, ctx.num_sources = ops, own, x.shape[0]
        out = ops.aggregate(x, edges[0], edges[1], weight)
        return out if own_weight is None else out.addcmul_(x[own], own_weight.unsqueeze(2))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, own_weight, rowptr, sources = ctx.saved_tensors
        grad = grad.contiguous()
        grad_x = grad_weight = grad_own = None
        if ctx.needs_input_grad[0]:
            grad_x = ctx.ops.aggregate_grad_x(grad, rowptr, sources, weight, ctx.num_sources)
            if own_weight is not None:
                grad_x[ctx.own].addcmul_(grad, own_weight.unsqueeze(2))
        if ctx.needs_input_grad[1]:
            grad_weight = ctx.ops.aggregate_grad_weight(grad, rowptr, sources, x)
        if ctx.needs_input_grad[2]:
            grad_own = (grad * x[ctx.own]).sum(2)
        return grad_x, grad_weight, grad_own, None, None, None, None


def aggregate(
    x: Tensor,
    weight: Tensor,
    rowptr: Tensor,
    sources: Tensor,
    ops: Backend,
    own_weight: Tensor | None = None,
    first_row: int = 0,
) -> Tensor:
    """`Backend.aggregate` with gradients. It sums in float32 and returns x's dtype.

    With `own_weight` [R, H], row r also gains that times `x[first_row + r]`. Added here, the self term's
    gradient needs no second tensor the size of x.
    """
    own = slice(first_row, first_row + rowptr.shape[0] - 1)
    out = _Aggregate.apply(x.float().contiguous(), weight.float().contiguous(), own_weight, own, ops, rowptr, sources)
    return out.to(x.dtype)
