"""The models by name. A new one is a file, and one line here."""

from typing import Any

from thanos_gnn.models.baselines import GIN, GraphSAGE, MixHop
from thanos_gnn.models.gat import GAT
from thanos_gnn.models.gcn import GCN
from thanos_gnn.models.grarf import GRARF
from thanos_gnn.models.residual import ResidualNet

MODELS: dict[str, Any] = {
    "residual": ResidualNet,
    "gcn": GCN,
    "gat": GAT,
    "sage": GraphSAGE,
    "gin": GIN,
    "mixhop": MixHop,
    "grarf": GRARF,
}
"""The values of `--model`. Each class has a `part`, which says what it goes with."""
