"""Compiled models against eager ones. `aot_eager` traces as inductor does, and then runs torch's own kernels."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from tests.graphs import random_edges
from tests.sampler.kinds import build
from tests.simulator import is_simulated
from thanos_gnn.models import GAT, GCN
from thanos_gnn.models.baselines import GIN, GraphSAGE, MixHop
from thanos_gnn.sampler import Graph

GRAPH = Graph.from_edge_index(random_edges(200, 1500), 200)
DROPOUT = {"dropout": 0.3, "input_dropout": 0.2}


@pytest.fixture(autouse=True)
def fresh_compiler():
    """All models share one `forward`, and so its limit on recompilations."""
    torch.compiler.reset()
    torch.manual_seed(0)


def step(model, x, batch, seed):
    torch.manual_seed(seed)
    with torch.set_grad_enabled(model.training):
        logits, messages = model(x, batch, return_messages=True)
        gradients = torch.autograd.grad(logits.square().sum(), list(model.parameters())) if model.training else ()
    return logits, messages, gradients


def compilations(model, sizes, backend="auto", device="cpu", static=False, **options):
    """How many a batch of each size takes in all, with a sampler that learns from the compiled model.

    With `dynamic=True`, torch may count one twice: it starts again to make constants of floats.
    """
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model.to(device), fullgraph=True, backend=counter, **options)
    sampler, x = build("thanos", GRAPH.to(device), backend=backend), torch.randn(200, 6, device=device)
    for seed, size in enumerate(sizes):
        batch = sampler.sample(torch.randperm(200)[:size], static=static)
        results = [step(each, x[batch.nodes], batch, seed) for each in (compiled, model)]
        torch.testing.assert_close(*results)
        sampler.update(batch, *results[0][1])
    return counter.frame_count


def test_gcn_trains_on_batches_of_changing_size():
    assert compilations(GCN(6, 8, 2, 8, **DROPOUT), range(8, 32)) <= 2


def test_gat_trains_on_batches_of_changing_size():
    model = GAT(6, 8, 1, 3, heads=2, attention_dropout=0.1, **DROPOUT)
    assert compilations(model, range(11, 35), dynamic=True) <= 2


def test_each_back_end_trains_on_static_batches(backend, device):
    """A GAT needs all three kernels."""
    if is_simulated():
        pytest.skip("torch.compile cannot trace the simulated GPU's tensors")
    assert compilations(GAT(6, 8, 1, 3, heads=2, **DROPOUT), [4, 4], backend, device, static=True) == 1


@pytest.mark.parametrize(("kind", "layers"), [(GCN, 2), (GraphSAGE, 1), (GIN, 1), (MixHop, 1)])
def test_models_evaluate_on_batches_of_changing_size(kind, layers):
    assert compilations(kind(6, 8, layers, 8, **DROPOUT).eval(), range(11, 35), dynamic=True) <= 2


def test_compiled_code_checks_an_edited_batch():
    model = torch.compile(GIN(6, 8, 2, 3).requires_grad_(False), fullgraph=True, backend="aot_eager")
    batch = build("uniform", GRAPH).sample(range(10))
    x = torch.randn(len(batch.nodes), 6)
    model(x, batch)
    for name in ("sources", "rowptr"):
        with pytest.raises(ValueError, match=name):
            model(x, replace(batch, **{name: getattr(batch, name) + 10**9}))


def test_eager_use_does_not_import_the_compiler():
    code = """
import sys, torch
from thanos_gnn.models import GCN
from thanos_gnn.sampler import Graph, UniformSampler
batch = UniformSampler(Graph.from_edge_index([[0, 1], [1, 0]]), backend="torch").sample([0])
GCN(2, 2, 2, 2, dropout=0.5)(torch.ones(2, 2), batch).sum().backward()
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
