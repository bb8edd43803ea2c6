"""Saved state, frozen views, and what a sampler does to its process."""

import gc
import io
import subprocess
import sys

import pytest
import torch

from tests.graphs import random_edges
from tests.sampler.kinds import KINDS, build, same
from thanos_gnn.sampler import Graph, ThanosSampler

GRAPH = Graph.from_edge_index(random_edges(), 60)


def steps(sampler, count):
    batches = []
    for step in range(count):
        batches.append(sampler.sample(range(step, step + 6)))
        sampler.update_rewards(batches[-1], torch.ones_like(batches[-1].probs))
    return batches


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_state_continues_exactly(kind):
    options = {"restart_every": 3} if kind in ("thanos", "unfused") else {}
    saved, loaded = build(kind, GRAPH, **options), build(kind, GRAPH, seed=9, **options)
    steps(saved, 4)
    state, file = saved.state_dict(), io.BytesIO()
    expected = steps(saved, 4)  # before storing: the state must be a copy
    torch.save(state, file)
    steps(loaded, 2)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert all(map(same, steps(loaded, 4), expected))
    assert torch.equal(loaded.probabilities(), saved.probabilities())


def test_a_state_moves_between_back_ends(backend, device):
    saved = ThanosSampler(GRAPH, eta=0.5, seed=0, fused=False)
    steps(saved, 3)
    loaded, twin = ThanosSampler(GRAPH.to(device), backend=backend), ThanosSampler(GRAPH, backend="numba")
    loaded.load_state_dict(saved.state_dict())
    twin.load_state_dict(loaded.state_dict())
    assert torch.equal(twin.log_weights(), saved.log_weights())
    assert torch.equal(loaded.sample(range(20)).edge_ids.cpu(), twin.sample(range(20)).edge_ids)


@pytest.mark.parametrize(
    ("spoil", "names"),
    [
        (lambda state: build("thanos", Graph.from_edge_index(random_edges(seed=1), 60)).state_dict(), "another graph"),
        (lambda state: build("uniform", GRAPH).state_dict(), "no policy"),
        (lambda state: state | {"format": 2}, "format 2"),
        (lambda state: state | {"policy": state["policy"] | {"fresh": torch.ones(2)}}, "fresh"),
        (lambda state: state | {"policy": {}}, "lacks"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(spoil, names):
    sampler, twin = build("thanos", GRAPH), build("thanos", GRAPH)
    with pytest.raises(ValueError, match=names):
        sampler.load_state_dict(spoil(ThanosSampler(GRAPH, seed=5).state_dict()))
    assert all(map(same, steps(sampler, 2), steps(twin, 2)))


def test_a_frozen_view_follows_the_policy_and_leaves_training_alone(backend, device):
    sampler, twin = (build("thanos", GRAPH.to(device), backend=backend) for _ in range(2))
    view = sampler.frozen([4])
    assert not same(sampler.frozen().sample(range(6)), sampler.frozen().sample(range(6)))
    assert all(map(same, steps(sampler, 2), steps(twin, 2)))
    batch = view.sample(range(6))
    torch.testing.assert_close(batch.probs, sampler.probabilities(4)[batch.edge_ids], rtol=1e-4, atol=0)
    with pytest.raises(RuntimeError, match="frozen"):
        view.update(batch, torch.ones(len(batch.nodes), 1))


def test_ten_thousand_steps_keep_nothing():
    def held():
        gc.collect()
        tensors = [item for item in gc.get_objects() if type(item) is torch.Tensor]
        return len(tensors), sys.getallocatedblocks()

    sampler, h = build("thanos", GRAPH, [3]), torch.ones(4, 2, requires_grad=True)
    for step in range(10_100):
        if step == 100:
            tensors, blocks = held()
        batch = sampler.sample([0])
        sampler.update(batch, 2 * h[: len(batch.nodes)])
    assert held()[0] <= tensors and held()[1] < blocks + 1000


def test_importing_loads_no_heavy_package_opens_no_socket_and_changes_no_setting():
    program = """
import sys, torch
def settings(): return torch.get_num_threads(), torch.get_default_dtype(), torch.get_rng_state().tolist()
before, sockets = settings(), []
sys.addaudithook(lambda event, _: sockets.append(event) if event.startswith("socket.") else None)
import thanos_gnn.sampler
print(before == settings(), sockets, {"torch_geometric", "ogb", "pandas", "matplotlib"} & set(sys.modules))
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["True", "[]", "set()"]
