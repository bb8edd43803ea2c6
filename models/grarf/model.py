"""The constructor and the evaluator together: all that prediction needs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from thanos_gnn.kernels import checks
from thanos_gnn.models.grarf.actions import Actions
from thanos_gnn.models.grarf.agreement import Agreement, beliefs_from, smooth
from thanos_gnn.models.grarf.constructor import Q_HEADS, Constructor, Scorer
from thanos_gnn.models.grarf.evaluator import NODE_VECTORS, Evaluator
from thanos_gnn.models.grarf.growth import grow
from thanos_gnn.models.grarf.inputs import Inputs
from thanos_gnn.sampler import Graph
from thanos_gnn.sampler.seeds import as_ids
from thanos_gnn.sampler.support import Need, Part

FIELDS = ("learned", "random", "none", "agreement")
_MEMBERS_AT_ONCE = 2**14


class GRARF(nn.Module):
    """Only `field="learned"` has a constructor. `"random"` grows fields by uniform choices, `"none"` grows none,
    and `"agreement"` adds the nodes that the evaluator believes most likely to share the centre's class;
    it alone needs to know whether the outputs are `multilabel`.

    Outside training, all draws follow from `seed`, which is saved with the weights.
    """

    part = Part(
        "GRARF",
        Need.ONE_PROCESS | Need.WHOLE_GRAPH | Need.ONE_TYPE | Need.NO_EXCLUSION,
        denies=Need.SAMPLED_BATCHES | Need.LINEAR_LAYERS,
    )
    seed: Tensor

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        max_field_size: int = 2,
        *,
        field: str = "learned",
        q_head: str = "linear",
        node_vector: str = "sage",
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        seed: int | None = None,
        multilabel: bool = False,
    ) -> None:
        super().__init__()
        checks.one_of("field", field, FIELDS)
        checks.one_of("q_head", q_head, Q_HEADS)
        checks.one_of("node_vector", node_vector, NODE_VECTORS)
        checks.whole_number("max_field_size", max_field_size, 0)
        self.field, self.multilabel = field, multilabel
        self.max_field_size = 0 if field == "none" else max_field_size
        self.evaluator = Evaluator(
            checks.whole_number("in_channels", in_channels, 1),
            checks.whole_number("hidden_channels", hidden_channels, 1),
            checks.whole_number("out_channels", out_channels, 1),
            node_vector,
            checks.rate("dropout", dropout),
            checks.rate("input_dropout", input_dropout),
        )
        self.constructor = Constructor(in_channels, q_head) if field == "learned" and max_field_size else None
        self.register_buffer("seed", torch.tensor(checks.seed_or_random(seed)))

    def scorer(self, inputs: Inputs) -> Scorer | Agreement | None:
        """What ranks the options of `grow` under the present weights."""
        if self.field == "agreement" and self.max_field_size:
            return self.agreement(inputs)
        return None if self.constructor is None else Scorer(self.constructor, inputs)

    def agreement(self, inputs: Inputs) -> Agreement:
        """It costs a pass over the whole graph."""
        return Agreement(smooth(self.beliefs(inputs), inputs), inputs.ops)

    def beliefs(self, inputs: Inputs) -> Tensor:
        """[N, C]: what the evaluator makes of each node without a field."""
        alone = torch.arange(inputs.graph.num_nodes, device=inputs.graph.device).unsqueeze(1)
        logits = torch.cat([self.evaluate(inputs, fields) for fields in alone.split(_MEMBERS_AT_ONCE)])
        return beliefs_from(logits, self.multilabel)

    def fields(self, inputs: Inputs, nodes: Any) -> Tensor:
        """A row for each of `nodes`: the node, then its field's others in the order they joined, padded with -1."""
        return torch.cat(list(self._fields(inputs, as_ids(nodes, inputs.graph))))

    @torch.no_grad()
    def evaluate(self, inputs: Inputs, fields: Tensor, stepwise: bool = False) -> Tensor:
        """The evaluator's logits without dropout."""
        self.evaluator.eval()
        try:
            return self.evaluator(inputs, fields, stepwise)
        finally:
            self.evaluator.train(self.training)

    def logits(self, inputs: Inputs, nodes: Any) -> Tensor:
        """The logits of `nodes`, from the fields that `fields` gives."""
        batches = self._fields(inputs, as_ids(nodes, inputs.graph))
        return torch.cat([self.evaluate(inputs, fields) for fields in batches])

    def inference(self, x: Tensor, graph: Graph, backend: str = "auto") -> Tensor:
        """Every node's logits."""
        return self.logits(Inputs(x, graph, backend), torch.arange(graph.num_nodes))

    def _fields(self, inputs: Inputs, nodes: Tensor) -> Iterator[Tensor]:
        seed, scorer = int(self.seed), self.scorer(inputs)
        actions = Actions(inputs.graph, seed, inputs.ops.NAME)
        for centres in nodes.split(max(_MEMBERS_AT_ONCE // (1 + self.max_field_size), 1)):
            yield grow(actions, centres, self.max_field_size, scorer, seed)[0]
