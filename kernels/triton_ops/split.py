"""A batch's nodes or edges by type. torch's sort serves, with the same launches for any number of types."""

from thanos_gnn.kernels.torch_ops.split import split_types

__all__ = ["split_types"]
