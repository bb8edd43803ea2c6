"""History keeps a layer unbiased, and takes away its variance as far as the stored messages are right."""

import copy
import pickle

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import SAGEConv

from tests.graphs import random_edges, star
from tests.sampler.kinds import build
from thanos_gnn.models import GAT, GCN, History
from thanos_gnn.models.baselines import GIN, GraphSAGE, MixHop
from thanos_gnn.sampler import AgreementSampler, ClusterSampler, FullSampler, Graph, UniformSampler
from thanos_gnn.sampler.loader import ThanosLoader

EDGES = random_edges()
GRAPH = Graph.from_csc(
    *(getattr(own := Graph.from_edge_index(EDGES, 60), name).int() for name in ("indptr", "indices"))
)
X = torch.randn(60, 6, generator=torch.Generator().manual_seed(0))
SEEDS = torch.tensor([0, 5, 9, 5, 58])  # a hub, a repeat and a node with no edge


def model_of(kind, layers=2, **options):
    torch.manual_seed(0)
    return kind(6, 8, layers, 3, **options)


def agreeing(graph, fanouts, **options):
    sampler = AgreementSampler(graph, fanouts, seed=0, **options)
    sampler.observe(3 * X[:, :3])
    return sampler


def assert_near(found, exact):
    """As near as 8 bits of precision allow, once sampling has magnified their error."""
    torch.testing.assert_close(found, exact, atol=0.03 * float(exact.abs().max()), rtol=0)


@pytest.mark.parametrize(
    ("kind", "layers", "exact_first"),
    [(GCN, 2, True), (GCN, 3, False), (GraphSAGE, 3, True), (GraphSAGE, 2, False), (GIN, 2, False), (GIN, 2, True)],
)
@pytest.mark.parametrize("sampler", ["thanos", "agreement"])
def test_with_current_messages_one_draw_gives_the_exact_logits(kind, layers, exact_first, sampler):
    model = model_of(kind, layers, **{"exact_first_layer": True} if exact_first else {})
    fanouts, history = [3] * model.num_hops, History(GRAPH)
    sampler = agreeing(GRAPH, fanouts) if sampler == "agreement" else build(sampler, GRAPH, fanouts)
    weighing = {"attention": sampler.attention}
    inputs = model.precompute(X, GRAPH, **weighing) if exact_first else X
    exact, batch = model.inference(X, GRAPH, **weighing)[SEEDS], sampler.sample(SEEDS)
    model.remember(inputs, history, **weighing)
    assert_near(model(inputs[batch.nodes], batch, history=history), exact)
    with pytest.raises(AssertionError):
        assert_near(model(inputs[batch.nodes], batch), exact)


@pytest.mark.parametrize("kind", ["uniform", "thanos", "agreement"])
def test_any_stored_messages_leave_a_layer_and_its_gradient_unbiased(kind):
    """Each of 9 means is within five standard errors, which a sound layer fails once in 100,000 runs."""
    model, history = model_of(GCN, 1).eval(), History(GRAPH)
    history.store(torch.randn(60, 3))
    sampler = agreeing(GRAPH, [3], disjoint=True) if kind == "agreement" else build(kind, GRAPH, [3], disjoint=True)
    batch = sampler.sample(SEEDS[:3].repeat(4000))
    found = model(X[batch.nodes], batch, history=history).view(4000, 3, 3)
    exact = model.inference(X, GRAPH, attention=sampler.attention)[SEEDS[:3]]
    assert ((found.mean(0) - exact).abs() < 5 * found.std(0) / 4000**0.5 + 1e-5).all()
    full = (sampler.frozen([-1]) if kind == "agreement" else FullSampler(GRAPH, 1)).sample(SEEDS[:3])
    slopes = [
        torch.autograd.grad(own.sum(), model.convs[0].lin.weight)[0]
        for own in (found.mean(0), model(X[full.nodes], full))
    ]
    torch.testing.assert_close(*slopes, atol=0.15, rtol=0)


@pytest.mark.parametrize("kind", [GCN, GraphSAGE])
def test_a_static_step_on_every_back_end_matches_and_stores_no_dropout(kind, backend, device):
    graph, model = GRAPH.to(device), model_of(kind, dropout=0.5, input_dropout=0.5).to(device)
    results = []
    for static in (False, True):
        history, sampler = History(graph), UniformSampler(graph, [3, 2], backend=backend, seed=0)
        batch = sampler.sample(SEEDS, static=static)
        x = X.to(device)[batch.nodes]
        model.train()(x, batch, history=history)
        stored = history.state_dict()["tables"]
        results.append((stored, model.eval()(x, batch, history=history)))
        torch.testing.assert_close(history.state_dict()["tables"], stored)  # evaluation stores nothing
    (ordinary, _), (static, _) = results
    nodes = batch.nodes[batch.nodes >= 0].cpu()
    first = model.convs[0]
    sent = first.sent(X.to(device), graph.degrees).cpu().bfloat16()
    torch.testing.assert_close(static[0][nodes], sent[nodes])
    torch.testing.assert_close(ordinary[0][SEEDS], sent[SEEDS])
    assert not static[0][[node for node in range(60) if node not in nodes]].any()
    assert history.nbytes == 2 * 61 * sum(own.shape[1] for own in static.values())


def test_a_state_goes_on_alike_and_an_overflow_is_not_stored():
    model, history, sampler = model_of(GCN), History(GRAPH), UniformSampler(GRAPH, [3, 3], seed=0)
    batch = sampler.sample(SEEDS)
    model(X[batch.nodes].index_fill(0, torch.tensor(0), torch.inf), batch, history=history)
    loaded, batch = History(GRAPH), sampler.sample(range(30))
    loaded.load_state_dict(history.state_dict())
    outputs = [model(X[batch.nodes], batch, history=own) for own in (copy.deepcopy(history), loaded, History(GRAPH))]
    assert outputs[0].isfinite().all() and torch.equal(*outputs[:2]) and not torch.equal(*outputs[1:])
    with pytest.raises(ValueError, match="another graph"):
        History(Graph.from_edge_index(EDGES[:, 1:], 60)).load_state_dict(history.state_dict())


def test_the_mean_around_a_stock_layer():
    loader = ThanosLoader(Data(x=X, edge_index=EDGES), [2, 2], SEEDS, batch_size=5, policy="uniform")
    history, conv, batch = History(loader.node_sampler.graph), SAGEConv(6, 4), next(iter(loader))
    history.store(X)
    mean = history.mean(batch.x, batch)
    assert len(mean) == sum(batch.num_sampled_nodes[:2]) and len(history.mean(mean, batch, 1)) == 5
    found = conv((mean, batch.x[: len(mean)]), torch.arange(len(mean)).expand(2, -1))
    assert_near(found, conv(X, EDGES)[batch.n_id[: len(mean)]].detach())
    with pytest.raises(ValueError, match="up to some hop"):
        history.mean(batch.x[:5], batch)
    with pytest.raises(ValueError, match="holds 6 values"):
        history.mean(batch.x[:, :2], batch)


@pytest.mark.parametrize(
    ("draw", "model", "message"),
    [
        (lambda: UniformSampler(GRAPH).sample(SEEDS), GAT, "history .* GAT"),
        (lambda: UniformSampler(GRAPH, [2] * 4).sample(SEEDS), MixHop, "history .* MixHop"),
        (lambda: UniformSampler(GRAPH).sample(SEEDS, excluded=[3]), GCN, "excluded edges"),
        (lambda: UniformSampler(GRAPH, replace=True).sample(SEEDS), GCN, "replace"),
        (lambda: ClusterSampler(GRAPH, 3).sample(SEEDS), GCN, "ClusterSampler"),
        (lambda: UniformSampler(Graph.from_edge_index(EDGES, 60, node_times=range(60))).sample(SEEDS), GCN, "times"),
    ],
    ids=range(6),
)
def test_it_is_refused_by_name_where_it_cannot_apply(draw, model, message):
    batch = draw()
    with pytest.raises(ValueError, match=message):
        model_of(model)(X[batch.nodes], batch, history=History(batch.graph))


def test_mistakes_are_named_before_anything_is_read_or_allocated():
    history, sampler = History(GRAPH), agreeing(GRAPH, [3, 3])
    with pytest.raises(ValueError, match="a row for each of 60"):
        history.store(X[:, 0])
    assert history.nbytes == 0
    with pytest.raises(ValueError, match="attention must be"):
        model_of(GCN).inference(X, Graph.from_edge_index(EDGES[:, 1:], 60), attention=sampler.attention)
    batch = sampler.sample(SEEDS)
    assert history.mean(X[batch.nodes], copy.deepcopy(batch)).isfinite().all()
    with pytest.raises(ValueError, match="saved without its attention"):
        history.mean(X[batch.nodes], pickle.loads(pickle.dumps(batch)))


def test_the_mean_of_a_hub_does_not_overflow_in_16_bits():
    sampler = UniformSampler(star(20_000), [3])
    assert History(sampler.graph).mean(torch.full((4, 1), 4.0).half(), sampler.sample([0])).item() == 4


def test_a_compiled_model_gives_the_same():
    model, history, batch = model_of(GCN).eval(), History(GRAPH), UniformSampler(GRAPH, seed=0).sample(SEEDS)
    model.remember(X, history)
    outputs = [own(X[batch.nodes], batch, history=history) for own in (model, torch.compile(model, backend="eager"))]
    torch.testing.assert_close(*outputs)
