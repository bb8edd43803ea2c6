"""Tensors in, tensors out: Exp3.M and DepRound for all rows at once, on three back ends."""

from thanos_gnn.kernels.bandits import depround, exp3m_probabilities, update_weights

__all__ = ["depround", "exp3m_probabilities", "update_weights"]
