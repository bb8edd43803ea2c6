"""Networks that read a `Batch` and use its sampler's estimator."""

from thanos_gnn.models.gat import GAT
from thanos_gnn.models.gcn import GCN
from thanos_gnn.models.history import History

__all__ = ["GAT", "GCN", "History"]
