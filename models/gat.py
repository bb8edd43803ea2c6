"""Multi-head GAT (Veličković et al., 2018), whose softmax is corrected for sampling."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from thanos_gnn.kernels import checks
from thanos_gnn.models.block import Block
from thanos_gnn.models.dropout import dropout
from thanos_gnn.models.layer import Layer, Messages
from thanos_gnn.models.network import Network
from thanos_gnn.sampler import support
from thanos_gnn.sampler.support import Need, Part


class GATLayer(Layer):
    """Heads of `channels` each, concatenated or averaged."""

    def __init__(self, in_channels: int, channels: int, heads: int, concat: bool, attention_dropout: float) -> None:
        super().__init__()
        self.heads, self.channels, self.concat = heads, channels, concat
        self.attention_dropout = attention_dropout
        self.lin = nn.Linear(in_channels, heads * channels, bias=False)
        self.att_src = nn.Parameter(torch.empty(1, heads, channels))
        self.att_dst = nn.Parameter(torch.empty(1, heads, channels))
        self.bias = nn.Parameter(torch.zeros(heads * channels if concat else channels))
        for weight in (self.lin.weight, self.att_src[0], self.att_dst[0]):
            nn.init.xavier_uniform_(weight)

    def send(self, x: Tensor, degrees: Tensor) -> Tensor:
        """Each node's h, and after it each head's score as a source and as a target."""
        h, scores = self._project(x)
        return torch.cat([h, scores.to(h.dtype)], dim=2)

    @staticmethod
    def gather(messages: Tensor, block: Block) -> Tensor:
        """The scores ride through the sum as two more channels, which saves copying h for every block."""
        return block.combine(messages, *_attention(messages[:, :, -2:], block))

    def finish(self, gathered: Tensor, sent: Tensor, kept: Tensor | None, degrees: Tensor) -> Tensor:
        return self._merged(gathered[:, :, :-2])

    def forward(self, x: Tensor, block: Block) -> tuple[Tensor, Messages]:
        h, scores = self._project(x)
        alpha, loops = _attention(scores, block)
        out = block.combine(h, *(dropout(weight, self.attention_dropout, self.training) for weight in (alpha, loops)))
        return self._merged(out), lambda: (h.detach().flatten(1), alpha.mean(1) / block.scale.clamp(min=1))

    def in_steps(self, x: Tensor, block: Block, missed: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        if self.training and self.attention_dropout:
            support.check(support.HISTORY, support.ATTENTION_DROPOUT)
        return super().in_steps(x, block, missed)

    def _project(self, x: Tensor) -> tuple[Tensor, Tensor]:
        h = self.lin(x)
        # One product with a block-diagonal matrix scores all heads, with no temporary the size of h.
        attention = torch.stack([self.att_src[0], self.att_dst[0]], dim=2)
        scores = h @ torch.block_diag(*attention)
        return h.view(-1, self.heads, self.channels), scores.view(-1, self.heads, 2)

    def _merged(self, out: Tensor) -> Tensor:
        return (out.flatten(1) if self.concat else out.mean(1)) + self.bias


def _attention(scores: Tensor, block: Block) -> tuple[Tensor, Tensor]:
    """A softmax over the block's edges and each target itself, in which an edge counts `scale` times."""
    as_source, as_target = scores[:, :, 0], scores[block.target_rows, :, 1].float()
    loops = nn.functional.leaky_relu(as_source[block.target_rows] + as_target, 0.2)
    pairs = as_source.index_select(0, block.sources.clamp(min=0)) + as_target.index_select(0, block.targets)
    logits = nn.functional.leaky_relu(pairs, 0.2) + block.scale.log().unsqueeze(1)
    top = loops.detach().scatter_reduce(0, block.targets.unsqueeze(1).expand_as(logits), logits.detach(), "amax")
    loops, alpha = (loops - top).exp(), (logits - top.index_select(0, block.targets)).exp()
    total = loops.index_add(0, block.targets, alpha)
    return alpha / total.index_select(0, block.targets), loops / total


class GAT(Network):
    """Its parameters have the names and shapes of `torch_geometric.nn.GAT`'s.

    Hidden layers concatenate `heads` heads to `hidden_channels`, and the last layer averages its heads.
    """

    part = Part("GAT", Need.ONE_TYPE, denies=Need.LINEAR_LAYERS)
    capturable = True

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        heads: int = 1,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        attention_dropout: float = 0.0,
    ) -> None:
        if hidden_channels % checks.whole_number("heads", heads, 1):
            raise ValueError(f"hidden_channels ({hidden_channels}) must be a multiple of heads ({heads})")
        rate = checks.rate("attention_dropout", attention_dropout)

        def layer(inputs: int, outputs: int, is_last: bool) -> GATLayer:
            return GATLayer(inputs, outputs if is_last else outputs // heads, heads, not is_last, rate)

        super().__init__(layer, in_channels, hidden_channels, num_layers, out_channels, dropout, input_dropout)
