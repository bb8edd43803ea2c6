"""Fields chosen by agreement, which is ours: the evaluator's own beliefs take the place of the constructor."""

from torch import Tensor

from thanos_gnn.kernels.backend import Backend
from thanos_gnn.models.grarf.actions import Options
from thanos_gnn.models.grarf.features import neighbour_means
from thanos_gnn.models.grarf.inputs import Inputs

RESTART = 0.1
HOPS = 10


def beliefs_from(logits: Tensor, multilabel: bool) -> Tensor:
    """Class probabilities. Those of several labels are centred, or every field would seek the commonest labels."""
    return logits.sigmoid() - logits.sigmoid().mean(0) if multilabel else logits.softmax(1)


def smooth(initial: Tensor, inputs: Inputs) -> Tensor:
    """Personalised PageRank of every node's `initial` beliefs, to `HOPS` hops.

    Without it, a node that the evaluator gets wrong picks neighbours that confirm the mistake.
    """
    beliefs = initial
    for _ in range(HOPS):
        means = neighbour_means(beliefs, inputs.graph, inputs.ops)
        assert isinstance(means, Tensor)
        beliefs = means.lerp_(initial, RESTART)
    return beliefs


class Agreement:
    """Stands in for a `Scorer`. In both stages a node is worth the dot product of its beliefs and the centre's."""

    def __init__(self, beliefs: Tensor, ops: Backend) -> None:
        self.beliefs, self.ops = beliefs, ops

    def state(self, fields: Tensor) -> Tensor:
        return self.beliefs.index_select(0, fields[:, 0])

    def q1(self, state: Tensor, options: Options) -> Tensor:
        # As in `Scorer`, this kernel gives a dot product for each listed row without copying the rows.
        rows = self.beliefs.unsqueeze(1)
        return self.ops.aggregate_grad_weight(state.unsqueeze(1), options.rowptr, options.nodes, rows).squeeze(1)

    def q2(self, state: Tensor, members: Tensor, options: Options) -> Tensor:
        return self.q1(state, options)
