"""The layer of GCN, GraphSAGE and GIN: a product with the weights and a sum over neighbours, which commute.

So the sum can be taken before training, for an exact first layer, or over stored messages, for a `History`.
"""

import torch
from torch import Tensor, nn

from thanos_gnn.models.block import Block
from thanos_gnn.models.layer import Layer, Messages
from thanos_gnn.models.weighting import Weighting

_GATHER_COST = 16
"""Gathering one value takes about as long as this many multiplications in a matrix product."""


class LinearLayer(Layer):
    """`finish(W Σ a x + b)`. If the `weighting` leaves out the node itself, that has weights below W in `lin`.

    Unless it `projects`, the layer-wise pass sums rows of x, and a history stores those.
    """

    def __init__(
        self, in_channels: int, channels: int, weighting: Weighting, bias: bool = True, projects: bool = True
    ) -> None:
        super().__init__()
        self.channels, self.weighting, self.projects = channels, weighting, projects
        parts = 1 if weighting.includes_self else 2
        self.aggregated_channels = parts * in_channels
        self.lin = nn.Linear(in_channels, parts * channels, bias=False)
        self.bias = nn.Parameter(torch.zeros(channels)) if bias else None

    def finish(self, out: Tensor) -> Tensor:
        return out

    def project(self, x: Tensor) -> Tensor:
        return self.lin(x) if self.projects else x

    def propagate(self, projected: Tensor, block: Block) -> Tensor:
        if not self.projects:
            return self.dense(self.aggregate(projected, block))
        out = self.weighting.sum(projected[:, : self.channels], block)
        if not self.weighting.includes_self:
            out = out + projected[block.target_rows, self.channels :]
        return self.finish(_plus(out, self.bias))

    def forward(self, x: Tensor, block: Block, missed: Tensor | None = None) -> tuple[Tensor, Messages]:
        """In whichever order is cheaper. `missed` is what a history adds to each target's sum of projected rows."""
        of_sum, of_self = self._weights()
        before, after = (None, missed) if self.projects else (missed, None)
        if before is not None or sum_first_is_cheaper(x, block, of_sum):
            out = self._product(_plus(self.aggregate(x, block), before))
            return self.finish(_plus(out, after)), lambda: (stand_in(x, of_sum), self.weighting.edge_weights(block))
        h = nn.functional.linear(x, of_sum)
        rest = self.bias if of_self is None else nn.functional.linear(x[block.target_rows], of_self, self.bias)
        out = _plus(self.weighting.sum(h, block), rest)
        return self.finish(_plus(out, after)), lambda: (h.detach(), self.weighting.edge_weights(block))

    def sent(self, x: Tensor, degrees: Tensor) -> Tensor:
        """What each node adds to its neighbours' sums, short of their own factors. A history stores this."""
        rows = nn.functional.linear(x, self._weights()[0]) if self.projects else x
        return self.weighting.at_sources(rows, degrees)

    def aggregate(self, x: Tensor, block: Block) -> Tensor:
        """All that the layer needs of the graph: each target's sum, and then its own row if that is no term of it."""
        sums = self.weighting.sum(x, block)
        return sums if self.weighting.includes_self else torch.cat([sums, x[block.target_rows]], dim=1)

    def dense(self, aggregated: Tensor) -> Tensor:
        """The output from rows of `aggregate`."""
        return self.finish(self._product(aggregated))

    def from_aggregated(self, aggregated: Tensor, block: Block) -> tuple[Tensor, Messages]:
        """`dense` with messages, as `forward` gives them."""
        out = self._product(aggregated)

        def h() -> Tensor:
            if not self.weighting.includes_self:
                return stand_in(aggregated.chunk(2, dim=1)[1], self._weights()[0])
            return out.detach() if self.bias is None else out - self.bias

        return self.finish(out), lambda: (h(), self.weighting.edge_weights(block))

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
