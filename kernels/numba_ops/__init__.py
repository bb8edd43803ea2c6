"""The CPU back end: torch's, overridden by threaded Numba loops over 16-wide vectors."""

# ruff: noqa: F401, F403
from thanos_gnn.kernels.torch_ops import *

# isort: split
from thanos_gnn.kernels.numba_ops.aggregate import aggregate, aggregate_grad_weight, aggregate_grad_x
from thanos_gnn.kernels.numba_ops.depround import depround
from thanos_gnn.kernels.numba_ops.draw import draw
from thanos_gnn.kernels.numba_ops.expand import expand
from thanos_gnn.kernels.numba_ops.gather import copies, gather
from thanos_gnn.kernels.numba_ops.probabilities import exp3m_probabilities
from thanos_gnn.kernels.numba_ops.reward import thanos_reward
from thanos_gnn.kernels.numba_ops.rng import uniforms
from thanos_gnn.kernels.numba_ops.split import split_edges, split_types
from thanos_gnn.kernels.numba_ops.summaries import summarize
from thanos_gnn.kernels.numba_ops.update import update_policy, update_weights

NAME = "numba"
LOOKAHEAD = 16
