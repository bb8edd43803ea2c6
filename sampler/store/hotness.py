"""Which nodes a sampler will read most often, judged from a few trial batches."""

import copy
from collections.abc import Iterable
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.kernels.rng import fold
from thanos_gnn.sampler.base import Sampler

TRIALS = 32
_CLASSES_AN_OCTAVE = 4


def trial_reads(sampler: Sampler, seed_batches: Iterable[Any], trials: int = TRIALS) -> Tensor:
    """How many of so many batches hold each node. `sampler` goes on as if they had not been drawn."""
    view, graph = copy.copy(sampler).frozen(seed=fold(sampler.seed, 0)), sampler.graph  # an original counts its views
    if graph.node_times is None:  # the seeds' times are not known
        view.time_window = None
    reads = torch.zeros(graph.num_nodes, dtype=torch.int32, device=graph.device)
    for seeds in islice(cycle(seed_batches), trials):
        limits: dict[str, Any] = {}
        if graph.times is not None and graph.node_times is None:
            limits["until"] = torch.full((len(seeds),), torch.iinfo(torch.int64).max)
        reads[view.sample(seeds, **limits).nodes] += 1
    return reads


def hotness(degrees: Tensor, reads: Tensor, trials: int = TRIALS) -> Tensor:
    """Integers that order nodes by their estimated chance of being in a batch, and then by degree. All are on the CPU.

    The counts alone would rank worse than degree does, since most are 0 or 1 by luck. So each is shrunk to the mean of
    the nodes of about its degree, as far as luck explains the spread among those: a beta-binomial estimate.
    """
    cells = (degrees + 1.0).log2_().mul_(_CLASSES_AN_OCTAVE).long().mul_(trials + 1).add_(reads)
    classes = int(cells.max()) // (trials + 1) + 1
    nodes = cells.bincount(minlength=classes * (trials + 1)).view(classes, -1).double()
    shares, rates = nodes / nodes.sum(1, keepdim=True).clamp(min=1), torch.arange(trials + 1) / trials
    mean = (shares * rates).sum(1, keepdim=True)
    variance = (shares * (rates - mean) ** 2).sum(1, keepdim=True)
    by_luck = (mean * (1 - mean) - variance) / (trials - 1)
    trust = (1 - by_luck / variance).nan_to_num(0).clamp(0, 1)
    ranks = (mean + trust * (rates - mean)).unique(return_inverse=True)[1]
    return ranks.take(cells).mul_(int(degrees.max()) + 1).add_(degrees)
