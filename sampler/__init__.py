"""Neighbour samplers. The PyG loaders are in `thanos_gnn.sampler.loader`, so that this import needs no PyG."""

from thanos_gnn.sampler.agreement import AgreementSampler
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.cluster import ClusterSampler
from thanos_gnn.sampler.fixed import FullSampler, UniformSampler, WeightedSampler
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.learning import BanditSampler, LearningSampler, ThanosSampler
from thanos_gnn.sampler.stats import StepSizeWarning
from thanos_gnn.sampler.store.features import Features
from thanos_gnn.sampler.theory import theorem_schedule

__all__ = [
    "AgreementSampler",
    "BanditSampler",
    "Batch",
    "ClusterSampler",
    "Features",
    "FullSampler",
    "Graph",
    "LearningSampler",
    "Sampler",
    "StepSizeWarning",
    "ThanosSampler",
    "UniformSampler",
    "WeightedSampler",
    "theorem_schedule",
]
