"""The GPU back end: one operation a file, its kernel and then its launcher. See docs/triton.md."""

from thanos_gnn.kernels.triton_ops.aggregate import aggregate, aggregate_grad_weight, aggregate_grad_x
from thanos_gnn.kernels.triton_ops.depround import depround
from thanos_gnn.kernels.triton_ops.draw import draw
from thanos_gnn.kernels.triton_ops.expand import expand
from thanos_gnn.kernels.triton_ops.gather import copies, gather
from thanos_gnn.kernels.triton_ops.probabilities import exp3m_probabilities
from thanos_gnn.kernels.triton_ops.read_rows import read_rows
from thanos_gnn.kernels.triton_ops.reward import thanos_reward
from thanos_gnn.kernels.triton_ops.rng import uniforms
from thanos_gnn.kernels.triton_ops.split import split_edges, split_types
from thanos_gnn.kernels.triton_ops.sum_rows import sum_rows
from thanos_gnn.kernels.triton_ops.summaries import summarize
from thanos_gnn.kernels.triton_ops.update import update_policy, update_weights

NAME = "triton"
CAPTURABLE = True
READS_HOST = True
KEEPS_RUNNING_SUMS = True
LOOKAHEAD = 32

__all__ = [
    "CAPTURABLE",
    "KEEPS_RUNNING_SUMS",
    "LOOKAHEAD",
    "NAME",
    "READS_HOST",
    "aggregate",
    "aggregate_grad_weight",
    "aggregate_grad_x",
    "copies",
    "depround",
    "draw",
    "exp3m_probabilities",
    "expand",
    "gather",
    "read_rows",
    "split_edges",
    "split_types",
    "sum_rows",
    "summarize",
    "thanos_reward",
    "uniforms",
    "update_policy",
    "update_weights",
]
