"""Networks that read a `Batch` and use its sampler's estimator."""

from thanos_gnn.models.gat import GAT
from thanos_gnn.models.gcn import GCN
from thanos_gnn.models.history import History
from thanos_gnn.models.residual import ResidualNet

__all__ = ["GAT", "GCN", "History", "ResidualNet"]
