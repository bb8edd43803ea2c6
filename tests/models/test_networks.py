"""GCN and GAT against PyG's layers, and their estimators against the formulas."""

import copy
import pickle
from dataclasses import replace

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops

from tests.graphs import random_edges, star
from tests.sampler.kinds import build
from thanos_gnn.models import GAT, GCN, ResidualNet, layerwise, linear
from thanos_gnn.models.baselines import GIN, GraphSAGE, MixHop
from thanos_gnn.models.block import Block
from thanos_gnn.models.dropout import dropout, relu_dropout
from thanos_gnn.sampler import FullSampler, Graph, UniformSampler
from thanos_gnn.sampler.loader import ThanosLoader

EDGES = remove_self_loops(random_edges())[0]
GRAPH = Graph.from_edge_index(EDGES, 60)
MODELS = {"gcn": (GCN, pyg.GCN, {}), "gat": (GAT, pyg.GAT, {"heads": 4})}
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def pair(name, inputs=6, hidden=16, layers=2, **options):
    """Our model and PyG's, with the same weights, and features for them."""
    torch.manual_seed(0)
    ours, theirs, shared = MODELS[name]
    model, peer = ours(inputs, hidden, layers, 3, **shared, **options), theirs(inputs, hidden, layers, 3, **shared)
    for conv in model.convs:
        torch.nn.init.normal_(conv.bias)
    peer.load_state_dict(model.state_dict())
    return model, peer, torch.randn(60, inputs)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("inputs", "layers", "hops"), [(6, 2, 2), (40, 3, 3), (6, 1, 2)])
def test_with_all_neighbours_outputs_and_gradients_are_pygs(name, inputs, layers, hops, backend, device):
    model, peer, x = pair(name, inputs, layers=layers)
    seeds, pull = torch.tensor([5, 0, 58, 5]), torch.randn(4, 3)
    expected = peer(x.requires_grad_(), EDGES)[seeds]
    gradients = torch.autograd.grad((expected * pull).sum(), [x, *peer.parameters()])

    batch = FullSampler(GRAPH.to(device), hops, backend=backend).sample(seeds)
    logits = model.to(device)(x.to(device)[batch.nodes], batch).cpu()
    ours = [model.get_parameter(key) for key, _ in peer.named_parameters()]
    torch.testing.assert_close(logits, expected, **CLOSE)
    torch.testing.assert_close(
        torch.autograd.grad((logits * pull).sum(), [x, *ours]), gradients, **CLOSE, check_device=False
    )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("values_at_once", [2**24, 1500])
def test_inference_is_exact_in_blocks_of_any_size(name, values_at_once, backend, device, monkeypatch):
    monkeypatch.setattr(layerwise, "_VALUES_AT_ONCE", values_at_once)
    model, peer, x = pair(name, dropout=0.5)
    for features in {x, x.to(device)}:
        logits = model.to(device).inference(features, GRAPH.to(device), backend)
        torch.testing.assert_close(logits.cpu(), peer(x, EDGES), **CLOSE)
    assert model.training


def test_a_compacted_block_reads_the_same_rows():
    x = torch.randn(60, 6)
    for block in Block.covering(GRAPH, 100, "auto"):
        nodes, local = block.compact(x.device)
        assert torch.equal(local.total(x[nodes]), block.total(x))


@pytest.mark.parametrize("kind", ["uniform", "thanos", "bandit"])
def test_gcn_sums_scaled_messages_with_whole_graph_degrees(kind):
    model, _, x = pair("gcn", layers=1)
    batch = build(kind, star(20), [3]).sample([0])
    logits, (h, edge_weight) = model(x[batch.nodes], batch, return_messages=True)
    torch.testing.assert_close(h, model.convs[0].lin(x[batch.nodes]))
    torch.testing.assert_close(edge_weight, torch.full((3,), 21**-0.5))
    torch.testing.assert_close(logits[0], h[0] / 21 + (batch.scale * edge_weight) @ h[1:] + model.convs[0].bias)
    assert not h.requires_grad


def test_gat_counts_each_edge_scale_times_in_its_softmax():
    model, _, x = pair("gat", layers=1)
    batch, conv = build("bandit", star(20), [3]).sample([0]), model.convs[0]
    logits, (h, edge_weight) = model(x[batch.nodes], batch, return_messages=True)
    heads = conv.lin(x[batch.nodes]).view(4, 4, 3)
    scores = torch.nn.functional.leaky_relu((heads * conv.att_src).sum(2) + (heads * conv.att_dst).sum(2)[0], 0.2)
    alpha = (scores + torch.cat([torch.ones(1), batch.scale]).log()[:, None]).softmax(0)
    torch.testing.assert_close(logits[0], (alpha[:, :, None] * heads).sum(0).mean(0) + conv.bias)
    torch.testing.assert_close(edge_weight, alpha[1:].mean(1) / batch.scale)
    torch.testing.assert_close(h, heads.flatten(1))


@pytest.mark.parametrize("rank", [4, 1, 0])
def test_the_stand_in_for_h_has_its_inner_products(rank):
    model, _, _ = pair("gcn", inputs=4)
    model.convs[0].lin.weight.data = torch.randn(16, rank) @ torch.randn(rank, 4)
    x = torch.randn(100, 4)
    h, stand_in = model.convs[0].lin(x), linear.stand_in(x, model.convs[0].lin.weight)
    assert stand_in.shape == (100, 4)
    torch.testing.assert_close(stand_in @ stand_in.T, h @ h.T, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_messages_are_taken_before_dropout(name):
    model, _, x = pair(name, dropout=0.5, input_dropout=0.5)
    batch = build("thanos", GRAPH).sample(range(5))
    _, training = model(x[batch.nodes], batch, return_messages=True)
    torch.testing.assert_close(training, model.eval()(x[batch.nodes], batch, return_messages=True)[1])


def test_an_exact_first_layer_needs_one_hop_less(backend, device):
    model, peer, x = pair("gcn", exact_first_layer=True)
    graph, expected = GRAPH.to(device), peer(x, EDGES)
    inputs = model.to(device).precompute(x.to(device), graph, backend)
    batch = FullSampler(graph, 1, backend=backend).sample([3, 0])
    torch.testing.assert_close(model(inputs[batch.nodes], batch).cpu(), expected[[3, 0]], **CLOSE)
    torch.testing.assert_close(model.inference(x, graph, backend), expected, **CLOSE)


def test_an_exact_first_layer_is_refused_with_attention_and_with_times():
    with pytest.raises(ValueError, match=r"exact first layer .* GAT"):
        GAT(6, 8, 2, 3).precompute(torch.ones(60, 6), GRAPH)
    with pytest.raises(ValueError, match=r"exact first layer .* times"):
        GCN(6, 8, 2, 3).precompute(torch.ones(60, 6), Graph.from_edge_index(EDGES, 60, node_times=range(60)))


@pytest.mark.parametrize("repeats", [False, True])
def test_an_exact_first_layer_refuses_a_batch_whose_excluded_edges_its_sums_would_show(repeats):
    model, sampler = GCN(6, 8, 2, 3, exact_first_layer=True), UniformSampler(GRAPH, [2], replace=repeats)
    inputs, batch = model.precompute(torch.ones(60, 6), GRAPH), sampler.sample([3, 0], excluded=[5])
    for leaking in (batch, copy.deepcopy(batch), pickle.loads(pickle.dumps(batch))):
        with pytest.raises(ValueError, match=r"exact first layer .* excluded edges"):
            model(inputs[batch.nodes], leaking)
    batch = sampler.sample([3, 0], excluded=[])
    assert model(inputs[batch.nodes], batch).shape == (2, 3)


@pytest.mark.parametrize("kind", [GraphSAGE, MixHop])
def test_small_blocks_gather_from_columns_of_a_table_what_one_block_does(kind, monkeypatch):
    torch.manual_seed(0)
    model, x = kind(6, 9, 2, 3), torch.randn(60, 6)
    expected = model.inference(x, GRAPH)
    monkeypatch.setattr(layerwise, "_VALUES_AT_ONCE", 90)
    torch.testing.assert_close(model.inference(x, GRAPH), expected, **CLOSE)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("seeds", [[], [58, 59]])
def test_seeds_without_neighbours_train(name, seeds, backend, device):
    model, _, x = pair(name)
    batch = UniformSampler(GRAPH.to(device), backend=backend).sample(seeds)
    logits = model.to(device)(x.to(device)[batch.nodes], batch)
    logits.sum().backward()
    assert logits.shape == (len(seeds), 3) and all(p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize("name", MODELS)
def test_autocast_stays_near_float32(name):
    model, _, x = pair(name)
    batch = build("thanos", GRAPH).sample(range(20))
    with torch.autocast("cpu", torch.bfloat16):
        logits, _ = model(x[batch.nodes], batch, return_messages=True)
    logits.sum().backward()
    torch.testing.assert_close(logits.float(), model(x[batch.nodes], batch), rtol=0.1, atol=0.1)


def test_mistakes_are_named():
    model, _, x = pair("gcn")
    batch = UniformSampler(GRAPH, [3], seed=0).sample([0])
    with pytest.raises(ValueError, match="a row for each node of the batch"):
        model(x, batch)
    with pytest.raises(ValueError, match="needs 2 hops"):
        model(x[batch.nodes], batch)
    with pytest.raises(ValueError, match="multiple of heads"):
        GAT(4, 10, 2, 3, heads=4)


each_network = pytest.mark.parametrize(
    "model",
    [
        GCN(6, 8, 2, 3),
        GAT(6, 8, 2, 3),
        GraphSAGE(6, 8, 2, 3),
        GIN(6, 8, 2, 3),
        MixHop(6, 9, 1, 3),
        ResidualNet(6, 8, 2, 3),
    ],
    ids=lambda model: type(model).__name__,
)


@each_network
@pytest.mark.parametrize("values_at_once", [2**24, 400])
def test_some_nodes_are_scored_from_what_they_depend_on_alone(model, values_at_once, backend, device, monkeypatch):
    """Nodes 0 to 59 make a path, and NaN marks those that are too far from the ones asked for."""
    monkeypatch.setattr(layerwise, "_VALUES_AT_ONCE", values_at_once)
    path = torch.stack([torch.arange(59), torch.arange(1, 60)])
    graph, x = Graph.from_edge_index(torch.cat([path, path.flip(0)], 1)), torch.randn(60, 6)
    nodes, expected, rows = [30, 2, 30], model.inference(x, graph), []
    x[5:28] = x[33:] = torch.nan
    model = copy.deepcopy(model).to(device)
    for layer in model.layers:
        layer.finish = lambda *own, finish=layer.finish: rows.append(len(own[0])) or finish(*own)
    found = model.inference(x.to(device), graph.to(device), backend, nodes=nodes)
    torch.testing.assert_close(found.cpu(), expected[nodes], **CLOSE)
    assert sum(rows) == 6 + 2


@each_network
def test_a_loaders_batch_serves_as_a_samplers(model):
    x = torch.randn(60, 6)
    batch = next(iter(ThanosLoader(Data(x=x, edge_index=EDGES), [-1, -1], torch.tensor([5, 0, 58]), batch_size=3)))
    torch.testing.assert_close(model(batch.x, batch), model.inference(x, GRAPH)[[5, 0, 58]], **CLOSE)


def edits(batch):
    """Each would lead a kernel outside its tensors."""
    (seeds, first, second), (near, far) = batch.num_sampled_nodes, batch.num_sampled_edges
    too_far = batch.sources.clone()
    too_far[0] = len(batch.nodes) - 1  # in the batch, but not in the second layer's input
    winding = batch.rowptr.clone()
    winding[1] = 10**9
    return {
        "sources": [batch.sources + 10**9, batch.sources - 10**9, batch.sources[:2], batch.sources.float(), too_far],
        "rowptr": [batch.rowptr + 10**9, batch.rowptr[:-1], batch.rowptr[:0], winding],
        "scale": [batch.scale[:1], batch.scale[:, None]],
        "degrees": [batch.degrees[:1]],
        "num_sampled_nodes": [[seeds + first, 0, second], [seeds, first, 0], [-1, seeds + first + 1, second], []],
        "num_sampled_edges": [[1, near + far - 1], [near, 10**9], [near], []],
    }


@each_network
def test_an_edited_batch_is_refused(model):
    batch = build("thanos", GRAPH).sample(range(5))
    for name, values in edits(batch).items():
        for value in values:
            with pytest.raises(ValueError, match="batch"):
                model(torch.ones(len(batch.nodes), 6), replace(batch, **{name: value}))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["sources", "rowptr", "num_sampled_nodes", "num_sampled_edges"])
def test_a_batch_edited_in_place_is_refused(name, mode):
    with mode():
        batch = build("thanos", GRAPH).sample(range(5))
        getattr(batch, name)[1] = 10**9
        with pytest.raises(ValueError, match=name):
            GIN(6, 8, 2, 3)(torch.ones(len(batch.nodes), 6), batch)


def test_a_replacement_cannot_inherit_the_id_of_a_sealed_tensor():
    batch = build("thanos", GRAPH).sample(range(5))
    batch.sources = batch.sources.clone()
    batch.sealed()
    for _ in range(10):
        batch.sources = batch.sources + 10**9
        with pytest.raises(ValueError, match="sources"):
            batch.check()


@pytest.mark.parametrize(
    ("fanouts", "options", "static"),
    [([3, 2], {}, True), ([3, 0], {}, False), ([3, 2], {"replace": True}, False), ([3, 2], {"disjoint": True}, False)],
)
@pytest.mark.parametrize("seeds", [[], [58], [5, 0, 58, 5]])
def test_a_saved_batch_passes_the_full_check(seeds, fanouts, options, static):
    model, _, x = pair("gcn")
    batch = build("uniform", GRAPH, fanouts, **options).sample(seeds, static=static)
    assert torch.equal(model(x[batch.nodes], pickle.loads(pickle.dumps(batch))), model(x[batch.nodes], batch))


@each_network
def test_graphs_with_types_are_refused(model):
    graph = Graph.from_typed_edges({("a", "to", "a"): EDGES, ("a", "back", "a"): EDGES.flip(0)}, {"a": 60})
    batch = UniformSampler(graph, [3, 3], seed=0).sample([0])
    for each in (batch, pickle.loads(pickle.dumps(batch))):
        with pytest.raises(ValueError, match="needs a plain graph"):
            model(torch.ones(len(batch.nodes), 6), each)
    with pytest.raises(ValueError, match="needs a plain graph"):
        model.inference(torch.ones(60, 6), graph)


def test_inference_refuses_a_graph_that_was_edited():
    graph = Graph.from_edge_index(EDGES, 60)
    graph.indices[0] = 10**9
    with pytest.raises(ValueError, match="changed in place"):
        GIN(6, 8, 2, 3).inference(torch.ones(60, 6), graph)


def test_dropout_keeps_the_mean_and_follows_torchs_seed():
    """Five standard errors: a false alarm once in 1.7 million."""
    ones = torch.ones(301, 333)
    torch.manual_seed(0)
    first, second = dropout(ones, 0.3, True), dropout(ones, 0.3, True)
    assert abs((first == 0).float().mean() - 0.3) < 5 * (0.21 / ones.numel()) ** 0.5
    assert first.max() == pytest.approx(1 / 0.7, rel=1e-4)
    torch.manual_seed(0)
    assert torch.equal(first, dropout(ones, 0.3, True)) and not torch.equal(first, second)


def test_fused_relu_and_dropout_are_the_two_in_turn():
    x, pull = torch.randn(50, 7, requires_grad=True), torch.randn(50, 7)
    results = []
    for function in (relu_dropout, lambda x, *options: dropout(x.relu(), *options)):
        torch.manual_seed(0)
        out = function(x, 0.3, True)
        results.append((out, torch.autograd.grad(out, x, pull)))
    torch.testing.assert_close(*results)
