"""GraphSAGE, GIN and MixHop. With every neighbour taken, their layers equal PyG's.

PyG's own layers do not fit a sampled batch: `SAGEConv` and `GINConv` take no estimator's scale, and
`MixHopConv` normalises by the degrees in the batch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from thanos_gnn.models.block import Block
from thanos_gnn.models.dropout import dropout
from thanos_gnn.models.gcn import coefficients, smooth
from thanos_gnn.models.network import Layer, Network
from thanos_gnn.models.products import stand_in, sum_first_is_cheaper
from thanos_gnn.models.sweep import Rowwise, Sweep
from thanos_gnn.sampler import Batch

__all__ = ["GIN", "GraphSAGE", "MixHop"]


class ProjectingLayer(Layer):
    """Projects first, so that only narrow rows are gathered."""

    def messages(self, projected: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        """What neighbours send, and each edge's coefficient."""
        raise NotImplementedError

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
        projected = self.project(x)
        return self.propagate(projected, block), lambda: self.messages(projected.detach(), block)


def _shares(block: Block) -> Tensor:
    """Each edge's weight in the mean over all of its target's neighbours."""
    return block.degrees[block.own].clamp(min=1).reciprocal().take(block.targets)


class SAGELayer(Layer):
    """`lin` holds the weight of the neighbours' mean, and below it that of the node itself."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = nn.Linear(in_channels, 2 * out_channels, bias=False)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def project(self, x: Tensor) -> Tensor:
        return self.lin(x).view(-1, 2, len(self.bias))

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
        """The products and the mean commute, so whichever order is cheaper is taken."""
        of_mean, of_self = self.lin.weight.chunk(2)
        if sum_first_is_cheaper(x, block, of_mean):
            out, _ = self.from_aggregated(self.aggregated(x, block), block)
            return out, lambda: (stand_in(x, of_mean), _shares(block))
        h, shares = nn.functional.linear(x, of_mean), _shares(block)
        out = block.estimate(h, shares) + nn.functional.linear(x[block.own], of_self, self.bias)
        return out, lambda: (h.detach(), shares)

    def propagate(self, projected: Tensor, block: Block) -> Tensor:
        return block.estimate(projected[:, 0], _shares(block)) + projected[block.own, 1] + self.bias

    def sent(self, projected: Tensor, degrees: Tensor) -> Tensor:
        return projected[:, 0]

    def received(self, sums: Tensor, degrees: Tensor) -> Tensor:
        return sums / degrees.clamp(min=1).unsqueeze(1)

    def aggregated(self, x: Tensor, block: Block) -> Tensor:
        """The neighbours' mean, and after it the node's own features."""
        return torch.cat([block.estimate(x, _shares(block)), x[block.own]], dim=1)

    def from_aggregated(self, rows: Tensor, block: Any) -> tuple[Tensor, Callable[[], tuple[Tensor, Tensor]]]:
        out = nn.functional.linear(rows, torch.cat(self.lin.weight.chunk(2), dim=1), self.bias)
        return out, lambda: (stand_in(rows.chunk(2, dim=1)[1], self.lin.weight.chunk(2)[0]), _shares(block))


class GINLayer(ProjectingLayer):
    """GIN-0: a two-layer MLP of the sum over a node and its neighbours.

    Layer norm takes the place of the authors' batch norm, whose statistics would be those of sampled sums.
    """

    def __init__(self, in_channels: int, hidden_channels: int, out_channels: int) -> None:
        super().__init__()
        self.lin = nn.Linear(in_channels, hidden_channels, bias=False)
        self.rest = nn.Sequential(nn.LayerNorm(hidden_channels), nn.ReLU(), nn.Linear(hidden_channels, out_channels))

    def project(self, x: Tensor) -> Tensor:
        return self.lin(x)

    def messages(self, projected: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        return projected, torch.ones_like(block.scale)

    def propagate(self, projected: Tensor, block: Block) -> Tensor:
        return self.rest(block.estimate(*self.messages(projected, block), block.scale.new_ones(block.num_targets)))

    def sent(self, projected: Tensor, degrees: Tensor) -> Tensor:
        return projected


class MixHopLayer(ProjectingLayer):
    """[xW₀, ÂxW₁, Â²xW₂], in two hops: `propagate` takes the first, and `finish` the second."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.lin = nn.Linear(in_channels, 3 * channels, bias=False)
        self.bias = nn.Parameter(torch.zeros(3 * channels))
        for weight in self.lin.weight.chunk(3):
            nn.init.xavier_uniform_(weight)

    def project(self, x: Tensor) -> Tensor:
        return self.lin(x)

    def messages(self, projected: Tensor, block: Block) -> tuple[Tensor, Tensor]:
        return projected[:, self.channels :], coefficients(block)

    def propagate(self, projected: Tensor, block: Block) -> Tensor:
        return self._smooth_from(self.channels, projected, block)

    def finish(self, halfway: Tensor, block: Block) -> Tensor:
        return self._smooth_from(2 * self.channels, halfway, block) + self.bias

    @staticmethod
    def _smooth_from(column: int, h: Tensor, block: Block) -> Tensor:
        return torch.cat([h[block.own, :column], smooth(h[:, column:], block)], dim=1)


class GraphSAGE(Network):
    """Hamilton, Ying and Leskovec (2017), with the mean aggregator."""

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
            lambda inputs, outputs, _: SAGELayer(inputs, outputs), *sizes, dropout, input_dropout, exact_first_layer
        )

    @property
    def _width(self) -> int:
        return self.in_channels * (1 + self.exact_first_layer)


class GIN(Network):
    """Xu et al. (2019), classifying nodes instead of graphs."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        def layer(inputs: int, outputs: int, is_last: bool) -> GINLayer:
            return GINLayer(inputs, hidden_channels, outputs)

        super().__init__(layer, in_channels, hidden_channels, num_layers, out_channels, dropout, input_dropout)


class MixHop(Network):
    """Abu-El-Haija et al. (2019), with powers 0, 1 and 2. A batch needs two hops for each layer.

    The powers share `hidden_channels`, rounded up to a multiple of 3. In the last layer each power gives
    logits, and a learned softmax mixes them.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        def layer(inputs: int, outputs: int, is_last: bool) -> MixHopLayer:
            return MixHopLayer(inputs, outputs if is_last else outputs // 3)

        hidden_channels += -hidden_channels % 3
        super().__init__(layer, in_channels, hidden_channels, num_layers, out_channels, dropout, input_dropout)
        self.num_hops = 2 * num_layers
        self.mixture = nn.Parameter(torch.zeros(3))

    def _upper_layers(self, out: Tensor, block: Block, batch: Batch) -> Tensor:
        layer: Any
        for depth, layer in enumerate(self.convs):
            left = self.num_hops - 2 * depth
            if depth:
                out, _ = layer(dropout(out.relu(), self.dropout, self.training), block.first_hops(batch, left))
            out = layer.finish(out, block.first_hops(batch, left - 1))
        return self._readout(out[: batch.num_sampled_nodes[0]])

    def _exact_layer(self, layer: Any, projected: Tensor, sweep: Sweep, then: Rowwise) -> Tensor:
        return sweep.propagate(layer.finish, super()._exact_layer(layer, projected, sweep, lambda rows: rows), then)

    def _readout(self, out: Tensor) -> Tensor:
        return self.mixture.softmax(0).to(out) @ out.view(-1, 3, self.out_channels)
