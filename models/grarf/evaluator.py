"""The evaluator: a two-layer MLP on [a node's vector ‖ the mean of its field's vectors]."""

import torch
from torch import Tensor, nn

from thanos_gnn.models.dropout import dropout
from thanos_gnn.models.grarf.inputs import Encoder, Inputs, Projection, distinct

NODE_VECTORS = ("sage", "raw")


class Evaluator(nn.Module):
    """The first layer commutes with the mean, so each node is projected once: as a centre, and as a member."""

    def __init__(
        self, in_channels: int, hidden: int, out_channels: int, node_vector: str, dropout: float, input_dropout: float
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.encoder = Encoder(in_channels, hidden, input_dropout) if node_vector == "sage" else None
        self.first = (
            nn.Linear(hidden, 2 * hidden, bias=False)
            if node_vector == "sage"
            else Projection(in_channels, 2 * hidden, input_dropout)
        )
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.second = nn.Linear(hidden, out_channels)

    def forward(self, inputs: Inputs, fields: Tensor, stepwise: bool = False) -> Tensor:
        """[B, C] logits; or with `stepwise`, [B, 1 + size, C]: those of the centre alone, and after each step."""
        nodes, local = distinct(fields)
        if self.encoder is None:
            projected = self.first(inputs, nodes)
        else:
            projected = self.first(dropout(self.encoder(inputs, nodes), self.dropout, self.training))
        as_centre, as_member = projected.chunk(2, dim=1)
        real = (fields >= 0).unsqueeze(2)
        members = nn.functional.embedding(local.clamp(min=0), as_member) * real
        centre = as_centre.index_select(0, local[:, 0]) + self.bias
        if stepwise:
            hidden = centre.unsqueeze(1) + members.cumsum(1) / real.cumsum(1)
        else:
            hidden = centre + members.sum(1) / real.sum(1)
        return self.second(dropout(hidden.relu(), self.dropout, self.training))
