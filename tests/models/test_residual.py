"""`ResidualNet` against its formula, written out with a dense matrix."""

import pytest
import torch

from tests.graphs import random_edges
from thanos_gnn.models import ResidualNet
from thanos_gnn.sampler import FullSampler, Graph, UniformSampler

EDGES = random_edges()
GRAPH = Graph.from_edge_index(EDGES, 60)
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def by_formula(model, x, smoothing):
    counts = torch.zeros(60, 60).index_put_((EDGES[1], EDGES[0]), torch.tensor(1.0), accumulate=True)
    degrees, h = counts.sum(1, keepdim=True), model.norm(model.stem(x))
    for layer in model.layers:
        mean, share = counts @ h / degrees.clamp(min=1), smoothing * (degrees > 0)
        inner = layer.first(torch.cat([h, mean], 1)) + (degrees.log1p() - 2) * layer.of_degree
        h = layer.norm((1 - share) * (h + layer.second(inner.relu())) + share * mean)
    return h, model.head(h)


@pytest.mark.parametrize(("smoothing", "layer_norm"), [(0, True), (0.7, False)])
def test_both_passes_and_the_gradients_follow_the_formula(smoothing, layer_norm, backend, device):
    torch.manual_seed(0)
    model, x = ResidualNet(6, 8, 3, 4, smoothing=smoothing, layer_norm=layer_norm), torch.randn(60, 6)
    seeds, (hidden, logits) = [5, 0, 58, 5], by_formula(model, x, smoothing)
    slopes = torch.autograd.grad(logits[seeds].square().sum(), list(model.parameters()))
    model, graph, x = model.to(device), GRAPH.to(device), x.to(device)
    found = model.inference(x, graph, backend, return_hidden=True)
    torch.testing.assert_close(found, (hidden, logits), **CLOSE, check_device=False)
    batch = FullSampler(graph, 3, backend=backend).sample(seeds)
    found = torch.autograd.grad(model(x[batch.nodes], batch).square().sum(), list(model.parameters()))
    torch.testing.assert_close(found, slopes, **CLOSE, check_device=False)


@pytest.mark.parametrize(("width", "factor", "shift"), [(6, 10.0 ** torch.arange(-3, 3), 3), (300, 1e4, 0)])
def test_the_features_units_do_not_matter(width, factor, shift):
    model, x, outputs = ResidualNet(width, 8, 2, 3), torch.randn(60, width), []
    for features in (x, (x + shift) * factor):
        model.fit_units(features)
        outputs.append(model.inference(features, GRAPH))
    torch.testing.assert_close(*outputs, **CLOSE)


def test_flags_and_constant_columns_are_not_magnified():
    model, x = ResidualNet(3, 8, 2, 3), torch.tensor([[0, 0.1, 0]] * 99 + [[1, 0.1, 0]])
    model.fit_units(x)
    assert model.input_scale.tolist() == [1, 1, 1] and model.input_mean.tolist() == pytest.approx([0, 0.1, 0])


def test_edges_carry_what_the_docs_say():
    torch.manual_seed(0)
    graph = Graph.from_edge_index(torch.randint(30, (2, 200)), 30)
    batch = UniformSampler(graph, [3], seed=0).sample(torch.arange(10))
    model, (sources, targets) = (
        ResidualNet(4, 8, 1, 2, layer_norm=False, edge_channels=5),
        batch.edge_index,
    )
    x, edge_attr, layer = torch.randn(len(batch.nodes), 4), torch.randn(len(sources), 5), model.layers[0]
    h = model.stem(x)[sources]
    carried = h + (layer.of_source(h) + layer.of_edge(edge_attr)).relu()
    means = torch.stack([carried[targets == seed].mean(0) for seed in range(10)])
    expected = layer.finish(means * batch.degrees[:10, None], model.stem(x[:10]), None, batch.degrees[:10])
    torch.testing.assert_close(model(x, batch, edge_attr=edge_attr), model.head(expected))
    for wrong in (None, edge_attr[1:]):
        with pytest.raises(ValueError, match="edge_attr must have shape"):
            model(x, batch, edge_attr=wrong)
    with pytest.raises(ValueError, match="an exact pass reads no edge_attr"):
        model.inference(torch.randn(30, 4), graph)
