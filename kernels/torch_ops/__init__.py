"""The base back end: every operation in vectorised torch, for any device that has float64.

Unlike the other back ends it reads sizes back to the host, so it cannot be captured in a CUDA graph.
Running sums are int64 fixed point and no float is added atomically, so results repeat exactly.
"""

from thanos_gnn.kernels.torch_ops.aggregate import aggregate, aggregate_grad_weight, aggregate_grad_x
from thanos_gnn.kernels.torch_ops.depround import depround
from thanos_gnn.kernels.torch_ops.draw import draw
from thanos_gnn.kernels.torch_ops.expand import expand
from thanos_gnn.kernels.torch_ops.gather import copies, gather
from thanos_gnn.kernels.torch_ops.probabilities import exp3m_probabilities
from thanos_gnn.kernels.torch_ops.read_rows import read_rows
from thanos_gnn.kernels.torch_ops.reward import thanos_reward
from thanos_gnn.kernels.torch_ops.rng import uniforms
from thanos_gnn.kernels.torch_ops.split import split_edges, split_types
from thanos_gnn.kernels.torch_ops.summaries import summarize
from thanos_gnn.kernels.torch_ops.update import update_policy, update_weights

NAME = "torch"
CAPTURABLE = False
READS_HOST = False
KEEPS_RUNNING_SUMS = False
LOOKAHEAD = 1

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
    "summarize",
    "thanos_reward",
    "uniforms",
    "update_policy",
    "update_weights",
]
