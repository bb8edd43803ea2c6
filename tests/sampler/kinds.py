"""Every kind of sampler, built the same way."""

from dataclasses import fields

import torch

from thanos_gnn.kernels.torch_ops.expand import expand_with
from thanos_gnn.sampler import BanditSampler, ThanosSampler, UniformSampler, WeightedSampler

LEARNING = ["thanos", "unfused", "bandit"]
KINDS = ["uniform", "weighted", *LEARNING]


def seeded_weights(graph):
    return 2 * torch.randn(graph.num_edges, generator=torch.Generator().manual_seed(1))


def build(kind, graph, fanouts=(3, 2), seed=0, **options):
    """Those that have weights get unequal ones."""
    if kind == "uniform":
        return UniformSampler(graph, fanouts, seed=seed, **options)
    if kind == "weighted":
        return WeightedSampler(graph, fanouts, seeded_weights(graph).exp(), seed=seed, **options)
    if kind == "bandit":
        sampler = BanditSampler(graph, fanouts, seed=seed, **options)
    else:
        sampler = ThanosSampler(graph, fanouts, fused=kind == "thanos", seed=seed, **options)
    sampler.set_log_weights(seeded_weights(graph))
    return sampler


def hop_by_hop(sampler, change=lambda hop: hop):
    """Make `sampler` call its back end's `draw` for each hop, as `change` leaves that, in place of one `expand`."""
    policy = sampler._policy

    def expand(adjacency, request, stream):
        counters = stream.counters
        return expand_with(lambda hop: policy.draw(change(hop), counters.stream), adjacency, request, counters)

    policy.expand = expand
    return sampler


def same(first, second):
    pairs = [(getattr(first, f.name), getattr(second, f.name)) for f in fields(first) if f.repr]
    return all(torch.equal(a.cpu(), b.cpu()) if torch.is_tensor(a) else a == b for a, b in pairs)
