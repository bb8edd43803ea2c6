"""GraphSAGE, GIN and MixHop against PyG's layers, and under sampling."""

import pytest
import torch
from torch import nn
from torch_geometric.nn import GINConv, MixHopConv, SAGEConv

from thanos_gnn.models.baselines import GIN, GraphSAGE, MixHop
from thanos_gnn.sampler import FullSampler, Graph, ThanosSampler, WeightedSampler

NODES = 60
MODELS = [GraphSAGE, GIN, MixHop]


@pytest.fixture
def data():
    """Directed, and the last node has no neighbour."""
    torch.manual_seed(0)
    edges = torch.randint(NODES - 1, (2, 200)).unique(dim=1)
    edges = edges[:, edges[0] != edges[1]]
    return torch.randn(NODES, 7), edges, Graph.from_edge_index(edges, NODES)


def randomised(kind, layers=2):
    model = kind(7, 9, layers, 4, dropout=0.5, input_dropout=0.5).eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    return model


def as_pyg(kind, layer):
    if kind is GIN:
        return GINConv(nn.Identity()).forward, lambda out: layer.rest(layer.lin(out))
    sizes = layer.lin.in_features, layer.lin.out_features // (2 if kind is GraphSAGE else 3)
    if kind is GraphSAGE:
        conv = SAGEConv(*sizes)
        state = dict(zip(["lin_l.weight", "lin_r.weight"], layer.lin.weight.chunk(2), strict=True))
        conv.load_state_dict(state | {"lin_l.bias": layer.bias})
    else:
        conv = MixHopConv(*sizes)
        state = {f"lins.{power}.weight": weight for power, weight in enumerate(layer.lin.weight.chunk(3))}
        conv.load_state_dict(state | {"bias": layer.bias})
    return conv, nn.Identity()


@pytest.mark.parametrize("kind", MODELS)
def test_inference_and_a_full_batch_equal_pyg(kind, data):
    x, edges, graph = data
    model, expected = randomised(kind), x
    for depth, layer in enumerate(model.convs):
        conv, then = as_pyg(kind, layer)
        expected = then(conv(expected.relu() if depth else expected, edges))
    if kind is MixHop:
        expected = sum(share * part for share, part in zip(model.mixture.softmax(0), expected.chunk(3, 1), strict=True))
    torch.testing.assert_close(model.inference(x, graph), expected, atol=1e-4, rtol=1e-4)
    seeds = torch.tensor([5, NODES - 1, 17])
    batch = FullSampler(graph, model.num_hops).sample(seeds)
    torch.testing.assert_close(model(x[batch.nodes], batch), expected[seeds], atol=1e-4, rtol=1e-4)


def test_a_sampled_sage_layer_uses_the_estimators_scale(data):
    """A plain mean over these skewed draws is biased. 5 standard errors on 240 values: false alarms under 2e-4."""
    x, _, graph = data
    model = randomised(GraphSAGE, layers=1)
    sampler = WeightedSampler(graph, [2], torch.rand(graph.num_edges) + 0.2, seed=0)
    batch = sampler.sample(torch.arange(NODES).repeat(2000))

    def is_unbiased():
        draws = model(x[batch.nodes], batch).detach().view(2000, NODES, -1)
        return ((draws.mean(0) - model.inference(x, graph)).abs() <= 5 * draws.std(0) / 2000**0.5 + 1e-4).all()

    assert is_unbiased()
    degrees = batch.degrees[batch.edge_index[1]]
    batch.scale = degrees / degrees.clamp(max=2)
    assert not is_unbiased()


@pytest.mark.parametrize("kind", MODELS)
def test_messages_teach_a_sampler(kind, data):
    x, _, graph = data
    model = randomised(kind).train()
    sampler = ThanosSampler(graph, [2] * model.num_hops, reward="normalized", seed=0)
    batch = sampler.sample(torch.arange(10))
    logits, messages = model(x[batch.nodes], batch, return_messages=True)
    sampler.update(batch, *messages)
    logits.square().sum().backward()
    assert sampler.log_weights().max() > 0
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


def test_mixhop_refuses_too_few_hops(data):
    x, _, graph = data
    batch = FullSampler(graph, 2).sample([5])
    with pytest.raises(ValueError, match="needs 4 hops"):
        randomised(MixHop)(x[batch.nodes], batch)
