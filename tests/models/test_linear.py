"""A layer gives the same whether it sums or multiplies first."""

import pytest
import torch

from tests.graphs import random_edges
from tests.sampler.kinds import build
from thanos_gnn.models import GCN, baselines, linear
from thanos_gnn.sampler import Graph


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("kind", [GCN, baselines.GraphSAGE, baselines.GIN])
def test_either_order_gives_the_same_logits_gradients_and_rewards(kind, static, monkeypatch):
    torch.manual_seed(0)
    model, sampler = kind(4, 8, 2, 3), build("thanos", Graph.from_edge_index(random_edges(), 60))
    batch = sampler.sample(range(20), static)
    x = torch.randn(len(batch.nodes), 4)

    def step(sum_first):
        monkeypatch.setattr(linear, "sum_first_is_cheaper", lambda *_: sum_first)
        logits, (h, edge_weight) = model(x, batch, return_messages=True)
        assert h.shape[1] == (4 if sum_first else 8) and not h.requires_grad
        gradients = torch.autograd.grad(logits.square().sum(), [*model.parameters()])
        return logits, gradients, sampler.rewards(batch, h, edge_weight)

    torch.testing.assert_close(step(True), step(False), rtol=1e-4, atol=1e-5)
