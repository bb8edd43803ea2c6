"""Dropout that is cheap on a CPU, where torch's own takes as long as a step's matrix products."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_LEVELS = 2**16


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """As `torch.nn.functional.dropout`, seeded by torch's generator. On a CPU `rate` is rounded to 2^-16."""
    if not training or rate == 0:
        return x
    if x.device.type != "cpu":
        return torch.nn.functional.dropout(x, rate)
    mask, scale = _mask(x, rate)
    return x * mask.mul_(scale)


def relu_dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """`dropout` of the ReLU of `x`, in one buffer. A compiler fuses the two by itself."""
    if training and rate and x.device.type == "cpu" and not torch.compiler.is_compiling():
        return _ReluDropout.apply(x, rate)
    return dropout(x.relu(), rate, training)


class _ReluDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float) -> Tensor:
        mask, ctx.scale = _mask(x, rate)
        out = torch.addcmul(x.new_zeros(()), mask, x, value=ctx.scale, out=mask).relu_()
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        """The output is positive just where the gradient passes, so no mask is kept."""
        return torch.ops.aten.threshold_backward(grad, *ctx.saved_tensors, 0).mul_(ctx.scale), None


def _mask(x: Tensor, rate: float) -> tuple[Tensor, float]:
    """Ones and zeros like `x`, from 16 random bits each, and the factor that keeps the mean."""
    cut = min(round(rate * _LEVELS), _LEVELS - 1)
    draw = torch.ops.thanos_gnn.dropout_mask if torch.compiler.is_compiling() else _kept
    kept = draw(torch.randint(2**62, (1,), device="cpu"), x.numel(), cut)
    return kept.view(x.shape).to(x.dtype), _LEVELS / (_LEVELS - cut)


def _kept(seed: Tensor, count: int, cut: int) -> Tensor:
    bits = np.random.SFC64(seed.numpy()).random_raw(count // 4 + 1)
    return torch.from_numpy((bits.view(np.uint16)[:count] >= cut).view(np.uint8))


_LIBRARY = torch.library.Library("thanos_gnn", "FRAGMENT")
_LIBRARY.define("dropout_mask(Tensor seed, SymInt count, SymInt cut) -> Tensor")
_LIBRARY.impl("dropout_mask", _kept, "CPU")
_LIBRARY.impl("dropout_mask", lambda seed, count, cut: seed.new_empty(count, dtype=torch.uint8), "Meta")
