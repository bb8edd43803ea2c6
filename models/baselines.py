"""The networks that GRARF's paper is compared with, beside GCN and GAT."""

from thanos_gnn.models.gin import GIN
from thanos_gnn.models.mixhop import MixHop
from thanos_gnn.models.sage import GraphSAGE

__all__ = ["GIN", "GraphSAGE", "MixHop"]
