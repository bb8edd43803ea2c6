"""This package's contenders, as factories for `worker.py`. `given` holds the settings that the user gave."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.benchmarks.policies import seeded_log_weights
from thanos_gnn.harness.benchmarks.workloads import NEVER, WORKLOADS, draw_and_update, seeded_sampler
from thanos_gnn.harness.devices import choose_device, synchronize
from thanos_gnn.harness.presets import dataset_of, resolve
from thanos_gnn.harness.settings import Settings
from thanos_gnn.harness.training import build_trainer
from thanos_gnn.sampler import Batch, Graph, LearningSampler, Sampler, ThanosSampler

Step = Callable[[Tensor], tuple[int, int]]
HUB_DEGREE = 1_000_000
PAPER = WORKLOADS["paper"]


def sampling(given: dict[str, Any], workload: str, policy: str) -> Step:
    settings = resolve(**given)
    sampler = seeded_sampler(_graph(settings), WORKLOADS[workload].fanouts, policy, settings.backend)
    return _finished(draw_and_update(sampler, WORKLOADS[workload].batch_size), sampler.graph.device)


def restarting(given: dict[str, Any], draw: bool) -> Step:
    """Every update restarts. Without `draw` its batch is empty, so that the restart is all that it does."""
    settings = resolve(**given)
    graph = _graph(settings)
    sampler = ThanosSampler(graph, PAPER.fanouts, restart_every=1, backend=settings.backend, seed=0)
    sampler.set_log_weights(seeded_log_weights("learned", graph.num_edges).to(graph.device))
    empty = sampler.sample(graph.offsets[:0])

    def restart(seeds: Tensor) -> Batch:
        sampler.update_rewards(empty, empty.probs)
        return empty

    return _finished(draw_and_update(sampler, PAPER.batch_size) if draw else restart, graph.device)


def hub(given: dict[str, Any], policy: str, present: bool) -> Step:
    """On the graph with one more node, of `HUB_DEGREE` neighbours. If `present`, it replaces each first seed."""
    settings = resolve(**given)
    graph = _with_hub(_graph(settings))
    step = draw_and_update(_hub_sampler(graph, policy, settings.backend), PAPER.batch_size)
    node = torch.tensor([graph.num_nodes - 1], device=graph.device)
    return _finished(lambda seeds: step(torch.cat([node if present else seeds[:1], seeds[1:]])), graph.device)


def training(given: dict[str, Any], policy: str) -> Step:
    """The step of `thanos-gnn train`: GraphSAGE's sampler if `policy` is uniform, or else Thanos."""
    settings = resolve(**given, sampler="graphsage" if policy == "uniform" else "thanos", restart_every=NEVER)
    trainer = build_trainer(dataset_of(settings), settings)
    trainer.captured = None  # the peers are not captured, and a padded batch would count its padding
    if isinstance(trainer.sampler, LearningSampler):
        trainer.sampler.set_log_weights(seeded_log_weights(policy, trainer.graph.num_edges).to(trainer.device))

    def step(seeds: Tensor) -> Batch:
        trainer.step(seeds)
        assert trainer.batch is not None
        return trainer.batch

    return _finished(step, trainer.device)


def _finished(step: Callable[[Tensor], Batch], device: torch.device) -> Step:
    def finished(seeds: Tensor) -> tuple[int, int]:
        batch = step(seeds.to(device))
        synchronize(device)
        return batch.nodes.shape[0], batch.arms.shape[0]

    return finished


@cache
def _graph(settings: Settings) -> Graph:
    return dataset_of(settings).graph.to(choose_device(settings.device))


@cache
def _with_hub(graph: Graph) -> Graph:
    indptr, indices = graph.offsets.cpu().numpy(), graph.indices.cpu().numpy()
    neighbours = np.resize(np.random.default_rng(0).permutation(graph.num_nodes), HUB_DEGREE).astype(indices.dtype)
    return Graph.from_csc(np.append(indptr, indptr[-1] + HUB_DEGREE), np.append(indices, neighbours)).to(graph.device)


@cache
def _hub_sampler(graph: Graph, policy: str, backend: str) -> Sampler:
    return seeded_sampler(graph, PAPER.fanouts, policy, backend)
