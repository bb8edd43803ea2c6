"""Every kernel against the float64 reference. `thanos-gnn check` and the tests share these comparisons."""

from thanos_gnn.kernels.check.compare import TOLERANCE, Mismatch, relative_error
from thanos_gnn.kernels.check.suite import Checker, Comparison, check_kernels

__all__ = ["TOLERANCE", "Checker", "Comparison", "Mismatch", "check_kernels", "relative_error"]
