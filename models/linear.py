"""The layer of GCN, GraphSAGE and GIN: a product with the weights and a sum over neighbours, which commute.

So the sum can be taken before training, for an exact first layer.
"""

import torch
from torch import Tensor, nn

from thanos_gnn.models.block import Block
from thanos_gnn.models.layer import Layer, Messages
from thanos_gnn.models.weighting import Weighting

_GATHER_COST = 16
"""Gathering one value takes about as long as this many multiplications in a matrix product."""


class Aggregation(Layer):
    """All that a `LinearLayer` needs of the graph: each target's sum, and then its own row if that is no term of it."""

    def __init__(self, weighting: Weighting) -> None:
        super().__init__()
        self.weighting = weighting

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return self.weighting.at_sources(x, degrees)

    def finish(self, gathered: Tensor, sent: Tensor, kept: Tensor | None, degrees: Tensor) -> Tensor:
        return self._with_self(self.weighting.completed(gathered, sent, degrees), sent)

    def _with_self(self, sums: Tensor, rows: Tensor) -> Tensor:
        return sums if self.weighting.includes_self else torch.cat([sums, rows], dim=1)


class LinearLayer(Aggregation):
    """`after(W Σ a x + b)`. If the `weighting` leaves out the node itself, that has weights below W in `lin`.

    Unless it `projects`, its messages are rows of x.
    """

    def __init__(
        self, in_channels: int, channels: int, weighting: Weighting, bias: bool = True, projects: bool = True
    ) -> None:
        super().__init__(weighting)
        self.projects, parts = projects, 1 if weighting.includes_self else 2
        self.aggregated_channels = parts * in_channels
        self.lin = nn.Linear(in_channels, parts * channels, bias=False)
        self.bias = nn.Parameter(torch.zeros(channels)) if bias else None

    def after(self, out: Tensor) -> Tensor:
        return out

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return super().send(nn.functional.linear(x, self._weights()[0]) if self.projects else x, degrees)

    def keep(self, x: Tensor) -> Tensor | None:
        of_self = self._weights()[1]
        return nn.functional.linear(x, of_self) if self.projects and of_self is not None else None

    def finish(self, gathered: Tensor, sent: Tensor, kept: Tensor | None, degrees: Tensor) -> Tensor:
        if not self.projects:
            return self.dense(super().finish(gathered, sent, kept, degrees))
        return self.after(_plus(_plus(self.weighting.completed(gathered, sent, degrees), kept), self.bias))

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Messages]:
        """In whichever order is cheaper."""
        of_sum, of_self = self._weights()
        if isinstance(x, Tensor) and sum_first_is_cheaper(x, block, of_sum):  # sparse rows can only be multiplied
            out = self.dense(self._with_self(self.weighting.sum(x, block), x[block.target_rows]))
            return out, lambda: (stand_in(x, of_sum), self.weighting.edge_weights(block))
        h = nn.functional.linear(x, of_sum)
        rest = self.bias if of_self is None else nn.functional.linear(x[block.target_rows], of_self, self.bias)
        out = self.after(_plus(self.weighting.sum(h, block), rest))
        return out, lambda: (h.detach(), self.weighting.edge_weights(block))

    def dense(self, aggregated: Tensor) -> Tensor:
        """The output from rows of an `Aggregation`."""
        return self.after(self._product(aggregated))

    def from_aggregated(self, aggregated: Tensor, block: Block) -> tuple[Tensor, Messages]:
        """`dense` with messages, as `forward` gives them."""
        out = self._product(aggregated)

        def h() -> Tensor:
            if not self.weighting.includes_self:
                return stand_in(aggregated.chunk(2, dim=1)[1], self._weights()[0])
            return out.detach() if self.bias is None else out - self.bias

        return self.after(out), lambda: (h(), self.weighting.edge_weights(block))

    def _weights(self) -> tuple[Tensor, Tensor | None]:
        """Those of the sum, and those of the node itself."""
        if self.weighting.includes_self:
            return self.lin.weight, None
        of_sum, of_self = self.lin.weight.chunk(2)
        return of_sum, of_self

    def _product(self, aggregated: Tensor) -> Tensor:
        of_sum, of_self = self._weights()
        weight = of_sum if of_self is None else torch.cat([of_sum, of_self], dim=1)
        return nn.functional.linear(aggregated, weight, self.bias)


def _plus(values: Tensor, more: Tensor | None) -> Tensor:
    return values if more is None else values + more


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
