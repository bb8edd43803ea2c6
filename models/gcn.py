"""GCN (Kipf and Welling, 2017), normalised by degrees in the whole graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from thanos_gnn.models.block import Block
from thanos_gnn.models.network import Layer, Network
from thanos_gnn.models.products import stand_in, sum_first_is_cheaper


class GCNLayer(Layer):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = nn.Linear(in_channels, out_channels, bias=False)
        self.bias = nn.Parameter(torch.zeros(out_channels))
        nn.init.xavier_uniform_(self.lin.weight)
        self._narrows = out_channels < in_channels

    def project(self, x: Tensor) -> Tensor:
        return self.lin(x) if self._narrows else x

    def propagate(self, projected: Tensor, block: Block) -> Tensor:
        mixed = smooth(projected, block)
        return mixed + self.bias if self._narrows else self.dense(mixed)

    def dense(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.lin.weight, self.bias)

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
        """The product and the sum commute, so whichever order is cheaper is taken."""
        edge_weight = coefficients(block)
        if sum_first_is_cheaper(x, block, self.lin.weight):
            return self.dense(smooth(x, block)), lambda: (stand_in(x, self.lin.weight), edge_weight)
        h = self.lin(x)
        return smooth(h, block) + self.bias, lambda: (h.detach(), edge_weight)

    def sent(self, projected: Tensor, degrees: Tensor) -> Tensor:
        return projected * (degrees + 1.0).rsqrt_().unsqueeze(1)

    def received(self, sums: Tensor, degrees: Tensor) -> Tensor:
        return self.sent(sums, degrees)

    def corrected(self, x: Tensor, block: Block, missed: Tensor) -> Tensor:
        if not self._narrows:
            return super().corrected(x, block, missed)
        out = self(x, block)[0]
        return out + missed.to(out.dtype)

    def aggregated(self, x: Tensor, block: Block) -> Tensor:
        return smooth(x, block)

    def from_aggregated(self, rows: Tensor, block: Any) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
        out = self.dense(rows)
        return out, lambda: ((out - self.bias).detach(), coefficients(block))


def coefficients(block: Block) -> Tensor:
    """Each edge's weight in Â, without the estimator's scale."""
    return block.normalization[0]


def smooth(x: Tensor, block: Block) -> Tensor:
    """The sampler's estimate of Âx. The self term is exact."""
    return block.estimate(x, *block.normalization)


class GCN(Network):
    """Its parameters have the names and shapes of `torch_geometric.nn.GCN`'s."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        exact_first_layer: bool = False,
    ) -> None:
        sizes = (in_channels, hidden_channels, num_layers, out_channels)
        super().__init__(
            lambda inputs, outputs, _: GCNLayer(inputs, outputs), *sizes, dropout, input_dropout, exact_first_layer
        )
