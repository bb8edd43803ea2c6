"""For layers in which a sum over neighbours and a product with the weights commute."""

import torch
from torch import Tensor, nn

from thanos_gnn.models.block import Block

_GATHER_COST = 16
"""Gathering one value takes about as long as this many multiplications in a matrix product."""


def sum_first_is_cheaper(x: Tensor, block: Block, weight: Tensor) -> bool:
    """Summing first multiplies only the targets' rows, but gathers rows as wide as those of `x`."""
    outputs, inputs = weight.shape
    saved = (x.shape[0] - block.num_targets) * inputs * outputs
    return saved > _GATHER_COST * block.sources.shape[0] * (inputs - outputs)


def stand_in(x: Tensor, weight: Tensor) -> Tensor:
    """Rows with the inner products of xW. On a CPU, a square root of W Wᵀ is cheaper than a wide W."""
    outputs, inputs = weight.shape
    if x.device.type != "cpu" or 2 * inputs > outputs or x.shape[0] < 4 * outputs:
        return nn.functional.linear(x, weight)
    weight = weight.double()
    gram = weight.T @ weight
    gram.diagonal().mul_(1 + 1e-12).add_(1e-300)  # so that a W of low rank has a root too
    return x @ torch.linalg.cholesky_ex(gram, upper=True).L.T.to(x.dtype)
