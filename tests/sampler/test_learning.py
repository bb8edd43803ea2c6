"""Rewards, updates, restarts and what `stats` reports."""

import math
import warnings

import numpy as np
import pytest
import torch

from tests.graphs import random_edges, star
from tests.sampler.kinds import LEARNING, build, seeded_weights
from thanos_gnn.kernels import reference
from thanos_gnn.sampler import Graph, StepSizeWarning, ThanosSampler

GRAPH = Graph.from_edge_index(random_edges(), 60)
pytestmark = pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")


def messages(batch):
    generator = torch.Generator().manual_seed(2)
    h = 1 + torch.randn(len(batch.nodes), 6, generator=generator)
    return h, 0.5 + torch.rand(len(batch.probs), generator=generator)


@pytest.mark.parametrize(
    ("kind", "options"), [("thanos", {}), ("thanos", {"reward": "normalized"}), ("unfused", {}), ("bandit", {})]
)
def test_an_update_follows_the_papers(kind, options, backend, device):
    sampler = build(kind, GRAPH.to(device), backend=backend, eta=0.01, **options)
    batch = sampler.sample(range(12)).to("cpu")
    sampler.sample(range(12))  # drawing again changes nothing
    h, edge_weight = messages(batch)
    sampler.update(batch, h, edge_weight)

    expected = seeded_weights(GRAPH).double().numpy()
    for row in batch.edge_index[1].unique():
        edges = batch.edge_index[1] == row
        z, p = (edge_weight[edges, None] * h[batch.edge_index[0, edges]]).numpy(), batch.probs[edges].numpy()
        if kind == "bandit":
            rewards = np.minimum((z**2).sum(1) / (len(p) * (p / len(p)) ** 2), p / 0.01)
        else:
            rewards = reference.thanos_reward(z, normalized=bool(options))
        expected = reference.update_weights(expected, batch.edge_ids[edges], rewards, p, p == 1, 0.01)
    assert np.abs(expected - seeded_weights(GRAPH).numpy()).max() > 0.01
    np.testing.assert_allclose(sampler.log_weights().cpu(), expected, atol=1e-5)


@pytest.mark.parametrize("fused", [True, False])
def test_the_restart_follows_every_third_update_and_old_batches_still_count(fused, backend, device):
    sampler = ThanosSampler(star(8, device), [2], eta=1, restart_every=3, fused=fused, backend=backend, seed=0)
    early = sampler.sample([0])
    for tick in range(1, 7):
        sampler.update_rewards(sampler.sample([0]), [0.1, 0.1])
        assert bool(sampler.log_weights().any()) == (tick % 3 != 0)
    torch.testing.assert_close(sampler.probabilities().cpu(), torch.full((8,), 0.25))
    sampler.update_rewards(early, [1, 0])
    assert sampler.log_weights().tolist() == [4 * (arm == early.edge_ids[0]) for arm in range(8)]
    assert sampler.stats()["restarts"] == 2


@pytest.mark.parametrize("kind", LEARNING)
def test_draws_follow_what_was_learned(kind, backend, device):
    sampler = build(kind, GRAPH.to(device), [3], backend=backend, eta=0.5)
    for _ in range(3):
        batch = sampler.sample(range(8))
        torch.testing.assert_close(batch.probs, sampler.probabilities()[batch.edge_ids], rtol=1e-4, atol=0)
        sampler.update_rewards(batch, messages(batch)[1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_h_of_any_precision_is_rewarded_in_float32_outside_autograd(dtype, backend, device):
    sampler = build("thanos", GRAPH.to(device), backend=backend)
    batch = sampler.sample(range(8))
    h = (300 * messages(batch)[0]).to(dtype).requires_grad_()  # its squares overflow float16
    with torch.autocast("cpu"):
        rewards = sampler.rewards(batch, h)
    assert rewards.dtype == torch.float32 and not rewards.requires_grad and rewards.isfinite().all()
    assert torch.equal(rewards, sampler.rewards(batch, h.detach().float().T.contiguous().T))


def test_the_normalized_reward_ignores_the_scale_of_h(backend, device):
    sampler = build("thanos", GRAPH.to(device), backend=backend, reward="normalized")
    batch = sampler.sample(range(30))
    h = messages(batch)[0].to(device)
    rewards = sampler.rewards(batch, h)
    assert rewards.min() >= 0 and 0.5 < rewards.max() <= 1
    for scale in (1e3, 1e-3):
        torch.testing.assert_close(sampler.rewards(batch, scale * h), rewards)
    assert not sampler.rewards(batch, 0 * h).any()


@pytest.mark.parametrize("kind", LEARNING)
def test_rewards_that_are_not_finite_are_dropped_and_counted(kind, backend, device):
    sampler = build(kind, star(9, device), [3], backend=backend)
    before, batch = sampler.log_weights(), sampler.sample([0])
    sampler.update_rewards(batch, [math.nan, math.inf, -math.inf])
    sampler.update(batch, torch.full((4, 2), math.inf, dtype=torch.float16))
    assert torch.equal(sampler.log_weights(), before)
    assert sampler.stats()["dropped_rewards"] == 6


@pytest.mark.parametrize(
    ("call", "names"),
    [
        (lambda s, b: s.update(b, torch.ones(3, 2)), "h must"),
        (lambda s, b: s.update(b, messages(b)[0], torch.ones(2)), "edge_weight"),
        (lambda s, b: s.update_rewards(b, torch.ones(1)), "rewards"),
        (lambda s, b: s.update_rewards(build("thanos", star(9)).sample([0]), torch.ones(3)), "another graph"),
        (lambda s, b: s.set_log_weights(torch.full((500,), math.nan)), "log_weights"),
        (lambda s, b: s.set_log_weights(torch.full((500,), -math.inf)), "log_weights"),
        (lambda s, b: s.set_log_weights(torch.zeros(3)), "log_weights"),
    ],
)
def test_a_bad_update_is_named_and_changes_nothing(call, names):
    sampler = build("thanos", GRAPH)
    with pytest.raises(ValueError, match=names):
        call(sampler, sampler.sample(range(8)))
    assert torch.equal(sampler.log_weights(), seeded_weights(GRAPH))
    assert sampler.stats()["updates"] == 0


def test_stats_of_a_worked_example(backend, device):
    sampler = ThanosSampler(star(5, device), [2], gamma=0.2, backend=backend)
    assert sampler.stats()["entropy_ratio"] == 1 and sampler.stats()["learned_row_share"] == 0
    sampler.set_log_weights(torch.tensor([100, 4, 2, 1, 1]).log())
    shares = np.array([1, 0.42, 0.25, 0.165, 0.165]) / 2
    stats = sampler.stats()
    assert stats["entropy_ratio"] == pytest.approx(-(shares * np.log(shares)).sum() / np.log(5), rel=1e-5)
    assert (stats["capped_share"], stats["learned_row_share"]) == (0.2, 1)
    sampler.update_rewards(sampler.sample([0]), [1, 3])
    assert sampler.reward_stats() == {"reward_mean": 2, "reward_max": 3}


def test_stats_of_many_rows_are_estimated_from_some(monkeypatch):
    sampler = build("thanos", Graph.from_edge_index(random_edges(3000, 30_000), 3000))
    exact = sampler.stats()
    monkeypatch.setattr("thanos_gnn.sampler.stats._MOST_ROWS", 1000)
    assert exact != sampler.stats() == pytest.approx(exact, abs=0.005) and exact["entropy_ratio"] < 0.95


@pytest.mark.parametrize(("eta", "fault"), [(1e-7, "too small"), (50, "locks a row")])
def test_a_useless_step_size_is_reported_once_with_a_better_one(eta, fault):
    def update_twice(eta):
        sampler = ThanosSampler(GRAPH, [3], eta=eta, seed=0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", StepSizeWarning)
            for _ in range(2):
                batch = sampler.sample(range(30))
                sampler.update_rewards(batch, torch.ones_like(batch.probs))
            sampler.stats()
        return [str(warning.message) for warning in caught]

    (message,) = update_twice(eta)
    assert fault in message
    assert update_twice(float(message.rpartition("=")[2])) == []
