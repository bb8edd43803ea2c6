from thanos_gnn.sampler.graph import Graph

__all__ = ["Graph"]
