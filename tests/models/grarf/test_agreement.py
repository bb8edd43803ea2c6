"""Fields by agreement, against dense matrices and plain loops."""

import pytest
import torch

from tests.models.grarf.test_fields import neighbours, randomised, scattered, star
from thanos_gnn.models.grarf import Inputs
from thanos_gnn.models.grarf.actions import Actions
from thanos_gnn.models.grarf.agreement import HOPS, RESTART, Agreement, smooth
from thanos_gnn.models.grarf.growth import grow


@pytest.mark.parametrize("multilabel", [False, True])
def test_each_step_takes_the_most_agreeable_member_and_neighbour(multilabel):
    x, graph = scattered()
    model, inputs = randomised(5, 3, field="agreement", multilabel=multilabel), Inputs(x, graph)
    assert model.constructor is None
    logits = model.evaluate(inputs, torch.arange(80).unsqueeze(1))
    beliefs = own = logits.sigmoid() - logits.sigmoid().mean(0) if multilabel else logits.softmax(1)
    walk = torch.zeros(80, 80).index_put_(tuple(graph.edge_index().long()), torch.tensor(1.0))
    walk /= walk.sum(1, keepdim=True).clamp(min=1)
    for _ in range(HOPS):
        beliefs = RESTART * own + (1 - RESTART) * walk @ beliefs

    for centre, row in enumerate(model.fields(inputs, torch.arange(80)).tolist()):
        field, worth = [centre], (beliefs @ beliefs[centre]).tolist().__getitem__
        while len(field) < 4 and (members := [node for node in field if neighbours(graph, node) - set(field)]):
            field.append(max(neighbours(graph, max(members, key=worth)) - set(field), key=worth))
        assert row == field + [-1] * (4 - len(field))


def test_smoothing_keeps_a_misjudged_node_from_confirming_itself():
    inputs = Inputs(torch.ones(6, 1), star(5))
    own = torch.tensor([[0.55, 0.45], [0.9, 0.1], *[[0.1, 0.9]] * 4])

    def chosen(beliefs):
        return int(grow(Actions(inputs.graph, 0), torch.tensor([0]), 1, Agreement(beliefs, inputs.ops), 0)[0][0, 1])

    assert chosen(own) == 1 and chosen(smooth(own, inputs)) > 1
