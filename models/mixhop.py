"""MixHop. With every neighbour taken, a layer equals PyG's `MixHopConv`, which goes by the degrees in a batch.

A layer gives [xW₀, ÂxW₁, Â²xW₂], so to the passes it is two layers of one hop.
"""

from typing import Any, cast

import torch
from torch import Tensor, nn

from thanos_gnn.models.block import Block
from thanos_gnn.models.layer import Layer, Messages
from thanos_gnn.models.network import Network
from thanos_gnn.models.weighting import SYMMETRIC
from thanos_gnn.sampler.support import Need, Part


class _Hop(Layer):
    """Keeps some columns as they are, and multiplies the `moving` others by Â."""

    def moving(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def joined(self, kept: Any, smoothed: Tensor) -> Tensor:
        return torch.cat([kept, smoothed], dim=1)

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        return SYMMETRIC.at_sources(self.moving(x), degrees)

    def finish(self, gathered: Tensor, sent: Tensor, kept: Tensor | None, degrees: Tensor) -> Tensor:
        return self.joined(kept, SYMMETRIC.completed(gathered, sent, degrees))

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Messages]:
        h = self.moving(x)
        out = self.joined(self.keep(x[block.target_rows]), SYMMETRIC.sum(h, block))
        return out, lambda: (h.detach(), SYMMETRIC.edge_weights(block))


class FirstHop(_Hop):
    """It holds the parameters of both."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.lin = nn.Linear(in_channels, 3 * channels, bias=False)
        self.bias = nn.Parameter(torch.zeros(3 * channels))
        for weight in self.lin.weight.chunk(3):
            nn.init.xavier_uniform_(weight)

    def moving(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.lin.weight[self.channels :])

    def keep(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.lin.weight[: self.channels])


class SecondHop(_Hop):
    takes_relu = False

    def __init__(self, first: FirstHop) -> None:
        super().__init__()
        self.first = first

    def moving(self, x: Tensor) -> Tensor:
        return x[:, 2 * self.first.channels :]

    def keep(self, x: Tensor) -> Tensor:
        return x[:, : 2 * self.first.channels]

    def joined(self, kept: Any, smoothed: Tensor) -> Tensor:
        return super().joined(kept, smoothed) + self.first.bias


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
