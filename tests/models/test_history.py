"""History keeps a layer unbiased, and takes away its variance as far as the stored messages are right."""

import copy
import pickle
from functools import partial

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import SAGEConv

from tests.graphs import random_edges, star
from tests.sampler.kinds import build
from thanos_gnn.models import GAT, GCN, History, ResidualNet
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


def state_of(history):
    return history.state_dict()["layers"]


@pytest.mark.parametrize(
    ("kind", "layers", "exact_first", "hops"),
    [
        *((kind, 2, True, 1) for kind in (GCN, GIN)),
        *((kind, 2, False, 2) for kind in (GraphSAGE, GIN, GAT, ResidualNet)),
        *((kind, 3, False, 1) for kind in (GCN, GAT, MixHop, ResidualNet)),
        (GCN, 3, False, 3),
        (GraphSAGE, 3, True, 2),
        (MixHop, 1, False, 2),
        (ResidualNet, 6, False, 2),
    ],
)
@pytest.mark.parametrize("sampler", ["thanos", "agreement"])
def test_with_current_messages_one_draw_gives_the_exact_logits(kind, layers, exact_first, hops, sampler):
    model = model_of(kind, layers, **{"exact_first_layer": True} if exact_first else {})
    fanouts, history = [3] * hops, History(GRAPH)
    sampler = agreeing(GRAPH, fanouts) if sampler == "agreement" else build(sampler, GRAPH, fanouts)
    weighing = {"attention": sampler.attention}
    inputs = model.precompute(X, GRAPH, **weighing) if exact_first else X
    exact, batch = model.inference(X, GRAPH, **weighing)[SEEDS], sampler.sample(SEEDS)
    with pytest.raises(AssertionError):
        assert_near(model.eval()(inputs[batch.nodes], batch, history=history), exact)
    torch.testing.assert_close(model.remember(inputs, history, **weighing)[SEEDS], exact, atol=1e-4, rtol=1e-4)
    assert_near(model.train()(inputs[batch.nodes], batch, history=history), exact)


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
def test_a_static_step_on_every_back_end_notes_its_own_nodes_messages(kind, backend, device):
    graph, model = GRAPH.to(device), model_of(kind, dropout=0.5).to(device)
    results = []
    for static in (False, True):
        history, sampler = History(graph), UniformSampler(graph, [3, 2], backend=backend, seed=0)
        batch = sampler.sample(SEEDS, static=static)
        x = X.to(device)[batch.nodes]
        model.train()(x, batch, history=history)
        stored = state_of(history)
        results.append((stored, model.eval()(x, batch, history=history)))
        torch.testing.assert_close(state_of(history), stored)  # evaluation stores nothing
    ordinary, static = (stored[0]["latest"] for stored, _ in results)
    nodes = batch.nodes[batch.nodes >= 0].cpu()
    sent = model.convs[0].send(X.to(device), graph.degrees).cpu().bfloat16()
    torch.testing.assert_close(static[nodes], sent[nodes])
    torch.testing.assert_close(ordinary[SEEDS], sent[SEEDS])
    assert not static[[node for node in range(60) if node not in nodes]].any()


@pytest.mark.parametrize("static", [False, True])
def test_layers_outnumber_hops_on_every_back_end(static, backend, device):
    graph, x, model = (
        GRAPH.to(device),
        X.to(device),
        model_of(ResidualNet, 4, dropout=0.5, input_dropout=0.5).to(device),
    )
    history = History(graph, from_steps=False)
    batch = UniformSampler(graph, [3], backend=backend, seed=0).sample(SEEDS, static=static)
    exact = model.remember(x, history, backend)[SEEDS]
    model(x[batch.nodes], batch, history=history)  # whose dropout must not be stored
    assert_near(model.eval()(x[batch.nodes], batch, history=history), exact)
    assert history.nbytes == 4 * 61 * 4 * 8


def test_a_step_reads_the_stored_rows_of_its_batch_alone():
    graph, model = star(5000), model_of(ResidualNet, 3)
    x, history, batch = torch.randn(5001, 6), History(graph), UniformSampler(graph, [3]).sample([0])
    model.remember(x, history)
    model(x[batch.nodes], batch, history=history)
    assert history.reads == 3 * 4


@pytest.mark.parametrize("began_with_one", [False, True])
def test_without_exact_passes_the_steps_themselves_fill_it(began_with_one):
    model, history, sampler = model_of(GCN), History(GRAPH), UniformSampler(GRAPH, [3, 3], seed=0)
    if began_with_one:
        model.remember(-X, history)
    for _ in range(3):
        batch = sampler.sample(range(60))
        logits = model(X[batch.nodes], batch, history=history)
    assert_near(logits, model.inference(X, GRAPH))


def test_a_few_stored_rows_wait_for_the_rest():
    history, batch = History(GRAPH), UniformSampler(GRAPH, [3], seed=0).sample(SEEDS)
    for nodes in (torch.arange(20), slice(20, None)):
        assert not any(layer["gathered"].any() for layer in state_of(history).values())
        history.store(X[nodes], nodes=nodes)
        with torch.no_grad():
            mean = history.mean(X[batch.nodes], batch)
    assert_near(mean, History(GRAPH).renew(X)[SEEDS])


def test_it_follows_an_attention_that_has_moved():
    model, history, sampler = model_of(GCN, 1), History(GRAPH), agreeing(GRAPH, [3])
    before = model.remember(X, history, attention=sampler.attention)[SEEDS]
    for _ in range(5):
        sampler.observe(3 * X[:, 3:])
    batch, exact = sampler.sample(SEEDS), model.inference(X, GRAPH, attention=sampler.attention)[SEEDS]
    assert_near(model(X[batch.nodes], batch, history=history), exact)
    with pytest.raises(AssertionError):
        assert_near(before, exact)


def test_a_state_goes_on_alike_and_an_overflow_is_not_stored():
    model, history, sampler = model_of(GCN), History(GRAPH), UniformSampler(GRAPH, [3, 3], seed=0)
    history.store(torch.randn(60, 6))
    batch = sampler.sample(SEEDS)
    model(X[batch.nodes].index_fill(0, torch.tensor(0), torch.inf), batch, history=history)
    loaded, batch = History(GRAPH), sampler.sample(range(60))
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


def test_stock_layers_may_outnumber_hops():
    loader = ThanosLoader(Data(x=X, edge_index=EDGES), [2], SEEDS, batch_size=5, policy="uniform")
    history, batch = History(loader.node_sampler.graph), next(iter(loader))
    exact, sampled, convs = X, batch.x, [SAGEConv(6, 6) for _ in range(3)]
    for layer, conv in enumerate(convs):
        mean, plain = history.renew(exact, layer), conv(exact, EDGES).detach()
        torch.testing.assert_close(conv((mean, exact), torch.arange(60).expand(2, -1)), plain)
        mean = history.mean(sampled, batch, layer, every_node=True)
        exact, sampled = plain, conv((mean, sampled), torch.arange(len(mean)).expand(2, -1))
    assert_near(sampled, exact[batch.n_id])


@pytest.mark.parametrize(
    ("draw", "model", "message"),
    [
        (lambda: UniformSampler(GRAPH).sample(SEEDS), partial(GAT, attention_dropout=0.1), "attention dropout"),
        (lambda: UniformSampler(GRAPH).sample(SEEDS, excluded=[3]), GCN, "excluded edges"),
        (lambda: UniformSampler(GRAPH, replace=True).sample(SEEDS), GCN, "replace"),
        (lambda: ClusterSampler(GRAPH, 3).sample(SEEDS), GCN, "ClusterSampler"),
        (lambda: UniformSampler(Graph.from_edge_index(EDGES, 60, node_times=range(60))).sample(SEEDS), GCN, "times"),
    ],
    ids=range(5),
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


@pytest.mark.parametrize(("kind", "layers"), [(GCN, 2), (ResidualNet, 3)])
def test_a_compiled_model_gives_the_same(kind, layers):
    torch.compiler.reset()
    model, history, batch = model_of(kind, layers).eval(), History(GRAPH), UniformSampler(GRAPH, seed=0).sample(SEEDS)
    model.remember(X, history)
    outputs = [own(X[batch.nodes], batch, history=history) for own in (model, torch.compile(model, backend="eager"))]
    torch.testing.assert_close(*outputs)
