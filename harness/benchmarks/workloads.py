"""What the benchmarks share: batch shapes, seeds and the timed step."""

import os
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.sampler import Batch, Graph, Sampler, StepSizeWarning, ThanosSampler, UniformSampler


class Workload(NamedTuple):
    batch_size: int
    fanouts: tuple[int, ...]


WORKLOADS = {"paper": Workload(256, (3, 3)), "common": Workload(1024, (15, 10, 5))}
MODE_WORKLOADS = {"small": WORKLOADS["paper"], "large": Workload(1024, (10, 10))}
"""For links, types and time. The large one is that of PyG's examples for typed graphs."""
MODES = ("links", "typed", "temporal")
POLICIES = ("uniform", "learned", "sharp")
NEVER = 10**9
"""A restart period that keeps the clock running, but that no timing reaches."""


class Epoch(NamedTuple):
    """What a part that times training runs. The model has a layer for each fan-out."""

    model: str
    workload: str
    policies: tuple[str, ...]
    apart: bool
    """Whether each library, and each of our policies, has a process and so an RSS of its own. With large batches, so
    many processes would not fit in memory."""


EPOCHS = {
    "epoch": Epoch("gcn", "paper", ("uniform", "learned"), apart=True),
    "sage-epoch": Epoch("sage", "common", ("uniform", "shared", "learned"), apart=False),
}


def timed_backends(device: torch.device) -> list[str]:
    """Those that can run on `device`, the tuned one first. Triton's interpreter is never among them."""
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    tuned = {"cuda": None if interpreted else "triton", "cpu": "numba"}.get(device.type)
    return [tuned, "torch"] if tuned and find_spec(tuned) else ["torch"]


def seed_batches(train: Tensor, batch_size: int, epochs: int = 16) -> Tensor:
    """A row of seeds for each batch of several shuffled epochs, each without its last, partial batch."""
    size, generator = min(batch_size, len(train)), torch.Generator().manual_seed(0)
    orders = [torch.randperm(len(train), generator=generator)[: len(train) // size * size] for _ in range(epochs)]
    return train[torch.cat(orders)].view(-1, size)


def seeded_log_weights(kind: str, num_edges: int, seed: int = 0) -> Tensor:
    """A policy to start a timing from. A fresh one is uniform and reads no weights, which would flatter it.

    "learned" weights are uniform in [0.1, 1.1], and "sharp" log-weights are normal with standard deviation 10.
    """
    generator = torch.Generator().manual_seed(seed)
    if kind == "sharp":
        return torch.randn(num_edges, generator=generator).mul_(10)
    return torch.rand(num_edges, generator=generator).add_(0.1).log_()


def seeded_sampler(graph: Graph, fanouts: Sequence[int], policy: str, backend: str, **learning: Any) -> Sampler:
    """`learning` holds options of `ThanosSampler`."""
    if policy in ("uniform", "shared"):
        return UniformSampler(graph, fanouts, shared=policy == "shared", backend=backend, seed=0)
    warnings.simplefilter("ignore", StepSizeWarning)
    learning.setdefault("restart_every", NEVER)
    sampler = ThanosSampler(graph, fanouts, backend=backend, seed=0, **learning)
    sampler.set_log_weights(seeded_log_weights(policy, graph.num_edges).to(graph.device))
    return sampler


def small_rewards(graph: Graph, count: int) -> Tensor:
    """Positive, so that every uncapped edge is updated. At the default `gamma` and `eta` none moves a
    log-weight by more than about 0.01, so a policy stays of its kind."""
    return torch.full((count,), 1 / max(graph.max_degree, 1), device=graph.device)


def updater(sampler: Sampler, batch_size: int) -> Callable[[Batch], Batch]:
    """The timed update, which passes its batch on. Its rewards are made here, outside the timing."""
    rewards = small_rewards(sampler.graph, batch_size * int(np.cumprod(sampler.fanouts).sum()))

    def update(batch: Batch) -> Batch:
        if sampler.learns:
            sampler.update_rewards(batch, rewards[: batch.arms.shape[0]])
        return batch

    return update


def draw_and_update(sampler: Sampler, batch_size: int, static: bool = False) -> Callable[[Tensor], Batch]:
    update = updater(sampler, batch_size)
    return lambda seeds: update(sampler.sample(seeds, static))
