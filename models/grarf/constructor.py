"""The constructor: the state and action encoders, and Q₁ and Q₂ (equations 1 to 3 of the appendix)."""

import torch
from torch import Tensor, nn

from thanos_gnn.kernels.aggregate import aggregate
from thanos_gnn.kernels.backend import Backend
from thanos_gnn.models.grarf.actions import Options
from thanos_gnn.models.grarf.inputs import Encoder, Inputs, distinct

CHANNELS = 128
Q_HEADS = ("bilinear", "linear")


class QHead(nn.Module):
    """Q = action · query(context) + offset(context), starting from 0.

    The paper's linear head has a constant query, so it ranks actions alike in every context.
    """

    def __init__(self, context_channels: int, bilinear: bool) -> None:
        super().__init__()
        self.offset = nn.Linear(context_channels, 1)
        self.direction = nn.Parameter(torch.empty(CHANNELS))
        self.interaction = nn.Linear(context_channels, CHANNELS, bias=False) if bilinear else None
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def query(self, context: Tensor) -> Tensor:
        if self.interaction is None:
            return self.direction.expand(len(context), -1)
        return self.direction + self.interaction(context) * CHANNELS**-0.5

    def forward(self, action: Tensor, context: Tensor) -> Tensor:
        return (action * self.query(context)).sum(1) + self.offset(context).squeeze(1)


class Constructor(nn.Module):
    def __init__(self, in_channels: int, q_head: str) -> None:
        super().__init__()
        self.encoder = Encoder(in_channels, CHANNELS)
        self.state_encoder = nn.Linear(2 * CHANNELS, CHANNELS)
        self.q1 = QHead(CHANNELS, q_head == "bilinear")
        self.q2 = QHead(2 * CHANNELS, q_head == "bilinear")

    def state(self, h: Tensor, fields: Tensor, ops: Backend) -> Tensor:
        """W [the centre's h ‖ the field's mean h] + b, for `fields` that index the rows of `h`."""
        count, width = fields.shape
        shares = (fields >= 0).sum(1).reciprocal().repeat_interleave(width)
        rowptr = torch.arange(count + 1, device=h.device) * width
        mean = aggregate(h.unsqueeze(1), shares.unsqueeze(1), rowptr, fields.contiguous().view(-1), ops).squeeze(1)
        return self.state_encoder(torch.cat([h.index_select(0, fields[:, 0]), mean], dim=1))

    def forward(self, inputs: Inputs, fields: Tensor, members: Tensor, added: Tensor) -> tuple[Tensor, Tensor]:
        """Q₁ of choosing `members`, and Q₂ of then adding `added`."""
        nodes, local = distinct(torch.column_stack([members, added, fields]))
        h = self.encoder(inputs, nodes)
        member, state = h.index_select(0, local[:, 0]), self.state(h, local[:, 2:], inputs.ops)
        return self.q1(member, state), self.q2(h.index_select(0, local[:, 1]), torch.cat([member, state], dim=1))


class Scorer:
    """The Q-values of whole lists of options, without gradients, for as long as the weights do not change.

    It encodes a node the first time that it meets it, and never copies a row for each option.
    """

    def __init__(self, constructor: Constructor, inputs: Inputs) -> None:
        self.constructor, self.inputs = constructor, inputs
        graph = inputs.graph
        self._places = torch.full((graph.num_nodes + 1,), -1, device=graph.device)
        """Each node's row of `_h`, or -1 until it is encoded. The spare last entry is what padding looks up."""
        self._h = torch.empty(graph.num_nodes, CHANNELS, device=graph.device)
        self._count = 0

    @torch.no_grad()
    def state(self, fields: Tensor) -> Tensor:
        local = self._encode(fields.contiguous().view(-1)).view(fields.shape)
        return self.constructor.state(self._h, local, self.inputs.ops)

    @torch.no_grad()
    def q1(self, state: Tensor, options: Options) -> Tensor:
        return self._values(self.constructor.q1, state, options)

    @torch.no_grad()
    def q2(self, state: Tensor, members: Tensor, options: Options) -> Tensor:
        member = self._h.index_select(0, self._encode(members.contiguous()).clamp(min=0))
        return self._values(self.constructor.q2, torch.cat([member, state], dim=1), options)

    def _values(self, head: QHead, context: Tensor, options: Options) -> Tensor:
        # The gradient of `aggregate` in its weights is exactly this: a dot product for each listed row.
        query, local = head.query(context).unsqueeze(1).contiguous(), self._encode(options.nodes)
        dots = self.inputs.ops.aggregate_grad_weight(query, options.rowptr, local, self._h.unsqueeze(1))
        return dots.squeeze(1) + head.offset(context).take(options.rows)

    def _encode(self, nodes: Tensor) -> Tensor:
        """The rows of `_h` that hold `nodes`."""
        new = nodes[(self._places.take(nodes) < 0) & (nodes >= 0)].unique()
        if len(new):
            first, self._count = self._count, self._count + len(new)
            self._places[new] = torch.arange(first, self._count, device=new.device)
            self._h[first : self._count] = self.constructor.encoder(self.inputs, new)
        return self._places.take(nodes)
