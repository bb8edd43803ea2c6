"""MixHop. With every neighbour taken, a layer equals PyG's `MixHopConv`, which goes by the degrees in a batch.

A layer gives [xW₀, ÂxW₁, Â²xW₂], so to the passes it is two layers of one hop.
"""

from typing import cast

import torch
from torch import Tensor, nn

from thanos_gnn.models.block import Block
from thanos_gnn.models.layer import Layer, Messages
from thanos_gnn.models.network import Network
from thanos_gnn.models.weighting import SYMMETRIC
from thanos_gnn.sampler.support import Need, Part


class _Hop(Layer):
    """Keeps so many columns as they are, and multiplies the others by Â."""

    def __init__(self, kept: int) -> None:
        super().__init__()
        self.kept = kept

    def propagate(self, projected: Tensor, block: Block) -> Tensor:
        smoothed = SYMMETRIC.sum(projected[:, self.kept :], block)
        return torch.cat([projected[block.target_rows, : self.kept], smoothed], dim=1)

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Messages]:
        h = self.project(x)
        return self.propagate(h, block), lambda: (h.detach()[:, self.kept :], SYMMETRIC.edge_weights(block))


class FirstHop(_Hop):
    """It holds the parameters of both."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__(channels)
        self.lin = nn.Linear(in_channels, 3 * channels, bias=False)
        self.bias = nn.Parameter(torch.zeros(3 * channels))
        for weight in self.lin.weight.chunk(3):
            nn.init.xavier_uniform_(weight)

    def project(self, x: Tensor) -> Tensor:
        return self.lin(x)


class SecondHop(_Hop):
    takes_relu = False

    def __init__(self, first: FirstHop) -> None:
        super().__init__(2 * first.kept)
        self.first = first

    def propagate(self, projected: Tensor, block: Block) -> Tensor:
        return super().propagate(projected, block) + self.first.bias


class MixHop(Network):
    """Abu-El-Haija et al. (2019), with powers 0, 1 and 2. A batch needs two hops for each layer.

    The powers share `hidden_channels`, rounded up to a multiple of 3. In the last layer each power gives
    logits, and a learned softmax mixes them.
    """

    part = Part("MixHop", Need.ONE_TYPE, denies=Need.LINEAR_LAYERS)
    hops_per_layer = 2

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
    ) -> None:
        def layer(inputs: int, outputs: int, is_last: bool) -> FirstHop:
            return FirstHop(inputs, outputs if is_last else outputs // 3)

        hidden_channels += -hidden_channels % 3
        super().__init__(layer, in_channels, hidden_channels, num_layers, out_channels, dropout, input_dropout)
        self.mixture = nn.Parameter(torch.zeros(3))
        # In a plain list, the second hops add no key to a state_dict.
        self._hops = [hop for first in self.convs for hop in (first, SecondHop(cast(FirstHop, first)))]

    @property
    def layers(self) -> list[Layer]:
        return cast("list[Layer]", self._hops)

    def readout(self, out: Tensor) -> Tensor:
        return self.mixture.softmax(0).to(out) @ out.view(-1, 3, self.out_channels)
