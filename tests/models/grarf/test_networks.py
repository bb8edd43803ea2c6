"""The encoders, the evaluator and the Q-learning, against their formulas."""

import pytest
import torch
from torch import nn

from tests.models.grarf.test_fields import mirrored, randomised, scattered
from thanos_gnn.models.grarf import Inputs, learning
from thanos_gnn.models.grarf.actions import Actions
from thanos_gnn.models.grarf.learning import QLearning, Transitions, exploration
from thanos_gnn.models.sparse import SparseRows


def encoded(encoder, x, graph):
    adjacency = torch.zeros(len(x), len(x)).index_put_(tuple(graph.edge_index().flip(0)), torch.tensor(1.0))
    both = torch.cat([x, nn.functional.normalize(adjacency, p=1) @ x], dim=1)
    return nn.functional.elu(both @ torch.cat([encoder.own.weight, encoder.neighbours.weight]) + encoder.bias)


@pytest.mark.parametrize("density", [0.03, 0.11, 1.0])
def test_the_encoder_and_its_gradient_are_the_same_on_sparse_and_dense_features(density):
    _, graph = scattered()
    encoder = randomised(50, 2).constructor.encoder
    x = torch.randn(80, 50) * (torch.rand(80, 50) < density)
    inputs, nodes = Inputs(x, graph), torch.tensor([3, 70, 3, 41])
    assert (isinstance(inputs.x, SparseRows), isinstance(inputs.means, SparseRows)) == (density < 1, density < 0.1)
    results = [encoder(inputs, nodes), encoded(encoder, x, graph)[nodes]]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(h.square().sum(), encoder.parameters()) for h in results))


def test_the_linear_head_is_the_papers():
    x, graph = scattered()
    net = randomised(5, 2, q_head="linear").constructor
    h = encoded(net.encoder, x, graph)
    state = net.state_encoder(torch.cat([h[4], (h[4] + h[9]) / 2]))
    q1 = torch.cat([net.q1.direction, net.q1.offset.weight[0]]) @ torch.cat([h[9], state]) + net.q1.offset.bias
    q2 = torch.cat([net.q2.direction, net.q2.offset.weight[0]]) @ torch.cat([h[2], h[9], state]) + net.q2.offset.bias
    values = net(Inputs(x, graph), torch.tensor([[4, 9, -1]]), torch.tensor([9]), torch.tensor([2]))
    torch.testing.assert_close(values, (q1, q2))


@pytest.mark.parametrize("node_vector", ["sage", "raw"])
def test_the_evaluator_is_an_mlp_on_the_centre_and_the_fields_mean(node_vector):
    x, graph = scattered()
    model = randomised(5, 3, node_vector=node_vector, dropout=0.5, input_dropout=0.5)
    net, field = model.evaluator, [4, 9, 2]
    vectors, weight = (
        (x, net.first.weight) if net.encoder is None else (encoded(net.encoder, x, graph), net.first.weight.T)
    )
    joined = torch.stack([torch.cat([vectors[4], vectors[field[:n]].mean(0)]) for n in (1, 2, 3, 3)])
    expected = net.second((joined @ torch.cat(weight.chunk(2, dim=1)) + net.bias).relu())
    inputs, fields = Inputs(x, graph), torch.tensor([[*field, -1]])
    torch.testing.assert_close(model.evaluate(inputs, fields, stepwise=True)[0], expected)
    torch.testing.assert_close(model.evaluate(inputs, fields)[0], expected[-1])
    assert net.training


def test_a_reward_is_the_drop_in_loss():
    fields, members = torch.tensor([[0, 1, 2], [5, 6, -1]]), torch.tensor([[0, 1], [5, -1]])
    steps = Transitions.of(fields, members, torch.tensor([[4.0, 3, 1], [1, 2, 2]]))
    assert [part.tolist() for part in steps] == [
        [[0, -1, -1], [0, 1, -1], [5, -1, -1]],
        [0, 1, 5],
        [1, 2, 6],
        [1, 2, -1],
    ]


def test_targets_come_from_the_target_network_and_stop_at_the_end():
    graph = mirrored(torch.tensor([[0, 0, 1, 4], [1, 2, 3, 5]]), 6)
    net = randomised(5, 2).constructor
    inputs, actions = Inputs(torch.randn(6, 5), graph), Actions(graph, 0)
    learner = QLearning(net, inputs, target_every=3)
    fields = torch.tensor([[0, -1, -1], [0, 1, -1], [4, -1, -1]])  # goes on; becomes full; runs out of candidates
    steps = Transitions(fields, torch.tensor([0, 1, 4]), torch.tensor([1, 3, 5]), torch.tensor([1.0, 2, 3]))

    def check(expected):
        best_q2, returns = learner.targets(actions, steps)
        torch.testing.assert_close((best_q2[0], returns), expected)

    @torch.no_grad()
    def by_hand():
        best_q2 = net(inputs, fields[[0, 0]], torch.tensor([0, 0]), torch.tensor([1, 2]))[1].max()
        best_q1 = net(inputs, fields[[1, 1]], torch.tensor([0, 1]), torch.tensor([2, 3]))[0].max()
        return best_q2, torch.tensor([1 + 0.9 * best_q1, 2, 3])

    before = by_hand()
    nn.init.normal_(net.encoder.bias)
    learner.tick(2)
    check(before)
    learner.tick(3)
    check(by_hand())


def test_the_memory_keeps_the_latest_steps(monkeypatch):
    monkeypatch.setattr(learning, "MEMORY", 5)
    learner = QLearning(randomised(5, 1).constructor, Inputs(*scattered()), 20)
    for ids in torch.arange(8).chunk(2):
        learner.remember(Transitions(ids[:, None], ids, ids, ids.float()))
    assert all(part.flatten().tolist() == [3, 4, 5, 6, 7] for part in learner.memory)


def test_exploration_falls_linearly_to_a_twentieth():
    assert [exploration(step) for step in (0, 100, 200, 999)] == pytest.approx([1, 0.525, 0.05, 0.05])
