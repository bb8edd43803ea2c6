"""Activation checkpointing runs a forward pass twice. That changes no gradient, and nothing that is stored."""

import gc
import pickle
import weakref
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from tests.graphs import random_edges
from thanos_gnn.models import GAT, GCN, History, ResidualNet
from thanos_gnn.models.baselines import GIN, GraphSAGE, MixHop
from thanos_gnn.sampler import AgreementSampler, Graph, ThanosSampler, UniformSampler
from thanos_gnn.sampler.recompute import MOST_PASSES

GRAPH = Graph.from_edge_index(random_edges(), 60)
X = torch.randn(60, 6, generator=torch.Generator().manual_seed(0))
both_kinds = pytest.mark.parametrize("reentrant", [False, True])


def plainly(function, *arguments):
    return function(*arguments)


class OwnLayers(torch.nn.Module):
    """Each layer is wrapped by itself."""

    def __init__(self, wrap):
        super().__init__()
        self.wrap, self.linears = wrap, torch.nn.ModuleList([torch.nn.Linear(6, 8), torch.nn.Linear(8, 3)])

    def forward(self, h, batch, history):
        for layer, linear in enumerate(self.linears):
            h = self.wrap(lambda h, layer=layer, linear=linear: linear(history.mean(h, batch, layer)).tanh(), h)
        return h


def train(model_of, wrap, passes=lambda draw: [draw()], device="cpu"):
    """The gradients of three steps, and what the history then holds and has read."""
    torch.manual_seed(0)
    model, graph, x = model_of().to(device), GRAPH.to(device), X.to(device, copy=True).requires_grad_()
    sampler, history, slopes = AgreementSampler(graph, [2] * 4, seed=0), History(graph), []
    sampler.fanouts = [2] * getattr(model, "num_hops", 2)
    forward = partial(model, history=history)
    for step in range(3):
        batches = passes(partial(sampler.sample, range(9)))
        loss = sum(wrap(forward, x[batch.nodes], batch).square().mean() for batch in batches)
        sampler.observe(3 * X[:, step : step + 3])  # which moves the attention
        model.zero_grad()
        loss.backward()
        slopes.append([own.grad.clone() for own in (x, *model.parameters())])
    return slopes, history.state_dict()["layers"], history.reads


@both_kinds
@pytest.mark.parametrize("kind", [GCN, GraphSAGE, GIN, GAT, MixHop, ResidualNet])
def test_every_model_has_the_same_gradients_and_stores_the_same(kind, reentrant):
    run = partial(train, lambda: kind(6, 8, 2, 3, dropout=0.3))
    torch.testing.assert_close(run(partial(checkpoint, use_reentrant=reentrant)), run(plainly))


@both_kinds
@pytest.mark.parametrize("passes", [lambda draw: [draw(), draw()], lambda draw: [draw()] * 3], ids=["two", "thrice"])
def test_several_passes_may_wait_for_one_backward_pass(passes, reentrant):
    run = partial(train, lambda: GCN(6, 8, 2, 3), passes=passes)
    torch.testing.assert_close(run(partial(checkpoint, use_reentrant=reentrant)), run(plainly))


@both_kinds
@pytest.mark.parametrize("preserve_rng_state", [False, True])
def test_the_mean_within_a_checkpoint_of_each_layer(reentrant, preserve_rng_state):
    wrap = partial(checkpoint, use_reentrant=reentrant, preserve_rng_state=preserve_rng_state)
    torch.testing.assert_close(*(train(partial(OwnLayers, own), plainly) for own in (wrap, plainly)))


@both_kinds
@pytest.mark.gpu
def test_on_a_gpu(reentrant):
    run = partial(train, lambda: GCN(6, 8, 2, 3), device="cuda")
    torch.testing.assert_close(run(partial(checkpoint, use_reentrant=reentrant)), run(plainly))


@both_kinds
def test_evaluation_stores_nothing_and_what_was_read_goes_with_its_batch(reentrant):
    history, batch, read = History(GRAPH), UniformSampler(GRAPH).sample(range(9)), []
    recall, x = history._recall, X[batch.nodes].requires_grad_()
    history._recall = lambda *arguments: read.append(weakref.ref(missed := recall(*arguments))) or missed
    with torch.no_grad():
        checkpoint(history.mean, x, batch, use_reentrant=reentrant)
    assert not history.state_dict()["layers"][0]["latest"].any()
    history.mean(x, batch), checkpoint(history.mean, x, batch, use_reentrant=reentrant)
    del history._recall
    assert read[1]() is None and read[2]() is not None and pickle.loads(pickle.dumps(history)).nbytes
    del batch
    gc.collect()
    assert read[2]() is None


@both_kinds
@pytest.mark.parametrize(("passes", "preserve"), [(2, False), (MOST_PASSES + 1, True)])
def test_passes_that_cannot_be_told_apart_are_refused(passes, preserve, reentrant):
    wrap = partial(checkpoint, use_reentrant=reentrant, preserve_rng_state=preserve)
    with pytest.raises(RuntimeError, match="which forward pass"):
        train(lambda: GCN(6, 8, 2, 3), wrap, lambda draw: [draw()] * passes)


@both_kinds
@pytest.mark.parametrize("action", ["a draw", "update", "observe"])
def test_a_sampler_refuses_to_act_twice_but_serves_a_hook(action, reentrant):
    sampler, x = ThanosSampler(GRAPH, seed=0), X.clone().requires_grad_()
    batch = sampler.sample(range(9))
    act = {
        "a draw": partial(sampler.sample, [0]),
        "update": partial(sampler.update, batch, X[batch.nodes]),
        "observe": partial(AgreementSampler(GRAPH).observe, X),
    }[action]
    with pytest.raises(RuntimeError, match=f"would run {action} twice"):
        checkpoint(lambda x: (act(), x.sin())[1], x, use_reentrant=reentrant).sum().backward()
    done = []
    x.register_hook(lambda _: done.append(act()))
    checkpoint(torch.sin, x, use_reentrant=reentrant).sum().backward()
    assert len(done) == 1
