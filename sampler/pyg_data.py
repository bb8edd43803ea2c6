"""The path under which programs and pickled batches may know these names."""

from thanos_gnn.sampler.pyg.origin import Origin
from thanos_gnn.sampler.pyg.stores import graph_of, is_graph_of

__all__ = ["Origin", "graph_of", "is_graph_of"]
