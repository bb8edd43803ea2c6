"""Weighted gather-and-sum as a differentiable function, and as operations that `torch.compile` can trace."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from thanos_gnn.kernels.backend import Backend, Sums, get_backend


class _Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, self_weight: Tensor | None, targets: slice, ops: Sums, *edges: Tensor
    ) -> Tensor:
        rowptr, sources = edges
        _, weight_learns, self_learns, *_ = ctx.needs_input_grad
        ctx.save_for_backward(x if weight_learns or self_learns else None, weight, self_weight, rowptr, sources)
        ctx.ops, ctx.targets, ctx.num_sources = ops, targets, x.shape[0]
        out = ops.aggregate(x, rowptr, sources, weight)
        return out if self_weight is None else out.addcmul_(x[targets], self_weight.unsqueeze(2))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, self_weight, rowptr, sources = ctx.saved_tensors
        x_learns, weight_learns, self_learns, *_ = ctx.needs_input_grad
        grad = grad.contiguous()
        grad_x = grad_weight = grad_self = None
        if x_learns:
            grad_x = ctx.ops.aggregate_grad_x(grad, rowptr, sources, weight, ctx.num_sources)
            if self_weight is not None:
                grad_x[ctx.targets].addcmul_(grad, self_weight.unsqueeze(2))
        if weight_learns:
            grad_weight = ctx.ops.aggregate_grad_weight(grad, rowptr, sources, x)
        if self_learns:
            grad_self = (grad * x[ctx.targets]).sum(2)
        return grad_x, grad_weight, grad_self, None, None, None, None


def _differentiable(
    x: Tensor, weight: Tensor, rowptr: Tensor, sources: Tensor, ops: Sums, self_weight: Tensor | None, first_row: int
) -> Tensor:
    targets = slice(first_row, first_row + rowptr.shape[0] - 1)
    out = _Aggregate.apply(
        x.float().contiguous(), weight.float().contiguous(), self_weight, targets, ops, rowptr, sources
    )
    return out if x.dtype == torch.float32 else out.to(x.dtype)


def aggregate(
    x: Tensor,
    weight: Tensor,
    rowptr: Tensor,
    sources: Tensor,
    ops: Backend,
    self_weight: Tensor | None = None,
    first_row: int = 0,
) -> Tensor:
    """`Sums.aggregate` with gradients. It sums in float32 and returns x's dtype.

    With `self_weight` [R, H], row r also gains that times `x[first_row + r]`. Added here, the self term's
    gradient needs no second tensor the size of x.
    """
    if torch.compiler.is_compiling():
        return torch.ops.thanos_gnn.differentiable(ops.NAME, x, weight, rowptr, sources, self_weight, first_row)
    return _differentiable(x, weight, rowptr, sources, ops, self_weight, first_row)


def traceable(name: str) -> Backend:
    """All that `aggregate` needs of the back end `name`, as registered operations.

    Only compiled code takes this way, since torch's dispatcher would slow an eager step.
    """
    return cast(Backend, _Registered(name))


class _Registered:
    def __init__(self, name: str) -> None:
        self.NAME = name

    def aggregate(self, *args: Any) -> Tensor:
        return torch.ops.thanos_gnn.aggregate(self.NAME, *args)

    def aggregate_grad_x(self, *args: Any) -> Tensor:
        return torch.ops.thanos_gnn.aggregate_grad_x(self.NAME, *args)

    def aggregate_grad_weight(self, *args: Any) -> Tensor:
        return torch.ops.thanos_gnn.aggregate_grad_weight(self.NAME, *args)


_LIBRARY = torch.library.Library("thanos_gnn", "FRAGMENT")


def _register(name: str, arguments: str, shape: Callable[..., tuple[int, ...]]) -> None:
    """The back ends' function `name` as an operation that takes a back end's name first."""

    def run(backend: str, values: Tensor, *rest: Any) -> Tensor:
        kernel = getattr(get_backend(backend, values.device), name)
        return kernel(*(arg.contiguous() if isinstance(arg, Tensor) else arg for arg in (values, *rest)))

    _LIBRARY.define(f"{name}(str backend, Tensor values, Tensor rowptr, Tensor sources, {arguments}) -> Tensor")
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, lambda _, values, *rest: values.new_empty(shape(values, *rest)), "Meta")


_register("aggregate", "Tensor weight", lambda x, rowptr, *_: (rowptr.shape[0] - 1, *x.shape[1:]))
_register("aggregate_grad_x", "Tensor weight, SymInt num_sources", lambda grad, *rest: (rest[-1], *grad.shape[1:]))
_register("aggregate_grad_weight", "Tensor x", lambda grad, _, sources, x: (sources.shape[0], x.shape[1]))

# Dynamo cannot trace `_Aggregate`. It takes this operation whole, and autograd then expands it into the three above.
_LIBRARY.define(
    "differentiable(str backend, Tensor x, Tensor weight, Tensor rowptr, Tensor sources, Tensor? self_weight, "
    "SymInt first_row) -> Tensor"
)
_LIBRARY.impl(
    "differentiable",
    lambda name, x, weight, rowptr, sources, *rest: _differentiable(x, weight, rowptr, sources, traceable(name), *rest),
    "CompositeImplicitAutograd",
)
