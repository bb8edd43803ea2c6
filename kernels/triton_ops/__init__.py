"""The GPU back end: torch's, overridden by Triton kernels. A file has an operation's kernel, then its launcher.

See docs/triton.md.
"""

# ruff: noqa: F401, F403
from thanos_gnn.kernels.torch_ops import *

# isort: split
from thanos_gnn.kernels.triton_ops.aggregate import aggregate, aggregate_grad_weight, aggregate_grad_x
from thanos_gnn.kernels.triton_ops.copies import copies
from thanos_gnn.kernels.triton_ops.depround import depround
from thanos_gnn.kernels.triton_ops.draw import draw
from thanos_gnn.kernels.triton_ops.expand import expand
from thanos_gnn.kernels.triton_ops.probabilities import exp3m_probabilities
from thanos_gnn.kernels.triton_ops.read_rows import read_rows
from thanos_gnn.kernels.triton_ops.reward import thanos_reward
from thanos_gnn.kernels.triton_ops.rng import uniforms
from thanos_gnn.kernels.triton_ops.split import split_edges, split_types
from thanos_gnn.kernels.triton_ops.summaries import summarize
from thanos_gnn.kernels.triton_ops.update import update_policy, update_weights

NAME = "triton"
CAPTURABLE = True
READS_HOST = True
KEEPS_RUNNING_SUMS = True
LOOKAHEAD = 32
