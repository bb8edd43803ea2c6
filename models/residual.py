"""The default network: residual MLPs on each node's state and its neighbours' mean. This design is our own."""

import torch
from torch import Tensor, nn

from thanos_gnn.kernels import checks
from thanos_gnn.models.block import Block
from thanos_gnn.models.dropout import dropout, relu_dropout
from thanos_gnn.models.layer import Layer, Messages
from thanos_gnn.models.layerwise import Rowwise, unchanged
from thanos_gnn.models.network import Network
from thanos_gnn.models.weighting import MEAN
from thanos_gnn.sampler.support import Need, Part

MANY_FEATURES = 256
"""Among so many, as in a bag of words, no single one matters."""
_USUAL_LOG_DEGREE = 2.0
_USUAL_LENGTH = 5.0
"""Of a row of features, as in a bag of 25 words."""


class ResidualLayer(Layer):
    """The norm comes last, so that a node's state is also its message, and an exact pass holds one table for both."""

    takes_relu = False

    def __init__(self, channels: int, dropout: float, smoothing: float, layer_norm: bool, edge_channels: int) -> None:
        super().__init__()
        self.dropout, self.smoothing = dropout, smoothing
        self.first, self.second = nn.Linear(2 * channels, channels), nn.Linear(channels, channels)
        self.of_degree = nn.Parameter(torch.empty(channels).uniform_(-0.3, 0.3))
        self.norm = nn.LayerNorm(channels) if layer_norm else nn.Identity()
        if edge_channels:
            self.of_source, self.of_edge = nn.Linear(channels, channels), nn.Linear(edge_channels, channels, bias=False)

    def finish(self, gathered: Tensor, sent: Tensor, kept: Tensor | None, degrees: Tensor) -> Tensor:
        mean, counts = MEAN.at_targets(gathered, degrees), degrees.unsqueeze(1).to(sent.dtype)
        hidden = self.first(torch.cat([sent, mean], dim=1))
        hidden = hidden.addcmul(counts.log1p() - _USUAL_LOG_DEGREE, self.of_degree)
        out = sent + self.second(relu_dropout(hidden, self.dropout, self.training))
        if self.smoothing:
            out = out.lerp(mean.to(out.dtype), self.smoothing * counts.clamp(max=1).to(out.dtype))
        return self.norm(out)

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Messages]:
        out = self.in_steps(x, block) if block.edge_attr is None else self._along_edges(x, block, block.edge_attr)
        return out, lambda: (x.detach(), MEAN.edge_weights(block))

    def _along_edges(self, x: Tensor, block: Block, edge_attr: Tensor) -> Tensor:
        sources, rows = block.sources.clamp(min=0), block.target_rows
        changes = self.of_source(x).index_select(0, sources).addmm(edge_attr, self.of_edge.weight.T).relu_()
        gathered = block.total(x) + block.total_of_edges(changes)
        return self.finish(gathered, x[rows], None, block.degrees[rows])


class ResidualNet(Network):
    """A linear layer, then `num_layers` times h ← norm((1 − s) (h + MLP(h, m, log degree)) + s m), then a linear head.

    m is the mean of h over the neighbours, and s is `smoothing`, or 0 for a node that has none. Where labels are few
    and neighbours tend to share them, take s near 1, with weight decay and without `layer_norm`, which would undo that.

    With `edge_channels`, an edge with the `edge_attr` e carries h + ReLU(W h + V e) in place of h.
    """

    part = Part("ResidualNet", Need.ONE_TYPE, denies=Need.LINEAR_LAYERS)
    capturable = True

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        smoothing: float = 0.0,
        layer_norm: bool = True,
        edge_channels: int = 0,
    ) -> None:
        self.edge_channels = checks.whole_number("edge_channels", edge_channels, 0)
        share = checks.rate("smoothing", smoothing)

        def layer(*_: int) -> ResidualLayer:
            return ResidualLayer(hidden_channels, self.dropout, share, layer_norm, edge_channels)

        super().__init__(layer, in_channels, hidden_channels, num_layers, out_channels, dropout, input_dropout)
        self.stem = nn.Linear(in_channels, hidden_channels)
        self.norm = nn.LayerNorm(hidden_channels) if layer_norm else nn.Identity()
        self.head = nn.Linear(hidden_channels, out_channels)
        self.input_mean, self.input_scale = nn.Buffer(torch.zeros(in_channels)), nn.Buffer(torch.ones(in_channels))

    def fit_units(self, x: Tensor) -> None:
        """Take the features' units from these typical rows, so that one rate and one weight decay suit any.

        A few columns are each standardised, but for those of 0 and 1. Many share one factor, and keep their zeros.
        """
        x = x.double()
        if self.in_channels < MANY_FEATURES:
            is_flag = ((x == 0) | (x == 1)).all(0)
            self.input_mean.copy_(mean := x.mean(0).masked_fill(is_flag, 0).nan_to_num())
            size = (x - mean).square().mean(0).sqrt().masked_fill(is_flag, 1)
        else:
            size = x.square().sum(1).mean().sqrt() / _USUAL_LENGTH
        self.input_scale.copy_(torch.where(size > 1e-6 * self.input_mean.abs(), 1 / size, 1))

    def embed(self, x: Tensor, noisy: bool = False) -> Tensor:
        x = super().embed(x - self.input_mean if self.in_channels < MANY_FEATURES else x, noisy)
        return self.norm(nn.functional.linear(x, self.stem.weight * self.input_scale, self.stem.bias))

    def readout(self, out: Tensor) -> Tensor:
        return self.head(dropout(out, self.dropout, self.training))

    @property
    def last_hidden(self) -> tuple[int, Rowwise]:
        return self.num_layers, unchanged
