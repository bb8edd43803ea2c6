"""The samplers that the harness knows by name. A new one is one line here."""

from collections.abc import Callable
from typing import Any

from thanos_gnn.harness.errors import look_up
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.sampler import (
    AgreementSampler,
    BanditSampler,
    ClusterSampler,
    FullSampler,
    Graph,
    Sampler,
    ThanosSampler,
    UniformSampler,
)


def _thanos(graph: Graph, s: Settings, **options: Any) -> Sampler:
    return ThanosSampler(graph, s.fanouts, s.gamma, s.eta, s.restart_every or None, s.reward, **options)


def _agreement(graph: Graph, s: Settings, **options: Any) -> Sampler:
    return AgreementSampler(graph, s.fanouts, s.gamma, compatibility=s.compatibility, **options)


def _cluster(graph: Graph, s: Settings, **options: Any) -> Sampler:
    parts = s.partitions or -(-graph.num_nodes // s.batch_size)
    return ClusterSampler(graph, min(parts, graph.num_nodes), len(s.fanouts), s.parts_per_batch, **options)


SAMPLERS: dict[str, Callable[..., Sampler]] = {
    "vanilla": lambda graph, s, **options: FullSampler(graph, len(s.fanouts), **options),
    "graphsage": lambda graph, s, **options: UniformSampler(graph, s.fanouts, **options),
    "shared": lambda graph, s, **options: UniformSampler(graph, s.fanouts, shared=True, **options),
    "bandit": lambda graph, s, **options: BanditSampler(graph, s.fanouts, s.gamma, s.eta, **options),
    "thanos": _thanos,
    "thanos-depround": lambda graph, s, **options: _thanos(graph, s, fused=False, **options),
    "agreement": _agreement,
    "cluster": _cluster,
}


def sampler_builder(sampler: str) -> Callable[..., Sampler]:
    return look_up("sampler", sampler, SAMPLERS)
