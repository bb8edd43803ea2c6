"""PyG's neighbour loaders and sampler, drawing with this package's kernels and policies."""

from thanos_gnn.sampler.pyg.adapter import PygSampler
from thanos_gnn.sampler.pyg.link_loader import ThanosLinkLoader
from thanos_gnn.sampler.pyg.node_loader import ThanosLoader

__all__ = ["PygSampler", "ThanosLinkLoader", "ThanosLoader"]
