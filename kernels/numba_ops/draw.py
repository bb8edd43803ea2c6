"""The fused draw: which kernel makes it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.numba_ops.draw_learned import Policy, draw_learned
from thanos_gnn.kernels.numba_ops.draw_shared import draw_shared
from thanos_gnn.kernels.numba_ops.draw_uniform import draw_uniform
from thanos_gnn.kernels.numba_ops.hop import ASKER, NO_ASKERS, NO_IDS, Rows, Slots
from thanos_gnn.kernels.numba_ops.launch import Array, Kernel, launch
from thanos_gnn.kernels.types import Drawn, Hop, Weights


class Method(NamedTuple):
    kernel: Kernel
    inputs: tuple[Any, ...]
    """What it reads of the graph and the policy."""
    cost: int
    """Roughly, in nanoseconds an edge."""


def method_for(indptr: Array, indices: Array, tickets: Tensor | None, weights: Weights | None, gamma: float) -> Method:
    if weights is None and tickets is not None:
        return Method(draw_shared, (indptr, indices, tickets.numpy()), 60)
    if weights is None:
        return Method(draw_uniform, (indptr, indices), 30)
    arrays = weights.log_weights.numpy(), weights.summaries.numpy(), weights.stamps.numpy()
    return Method(draw_learned, Policy(indptr, indices, *arrays, int(weights.generation), float(gamma)), 100)


def optional(ids: Tensor | None) -> Array:
    return NO_IDS if ids is None else ids.numpy()


def new_slots(count: int) -> Slots:
    return Slots(*(np.empty(count, kind) for kind in (np.int64, np.int64, np.int64, np.float32, np.float32)))


def _askers(hop: Hop, num_arms: int) -> tuple[Array, Array]:
    """Each row's `ASKER`, and the excluded arms without the numbers of their batches."""
    excluded = optional(hop.excluded)
    if hop.askers is None:
        return NO_ASKERS, excluded
    askers, first_arms = np.empty(len(hop.rows), ASKER), hop.askers.batches.numpy() * num_arms
    askers["stream"], askers["position"] = hop.askers.streams.numpy(), hop.askers.positions.numpy()
    askers["first_excluded"] = excluded.searchsorted(first_arms)
    askers["last_excluded"] = excluded.searchsorted(first_arms + num_arms)
    return askers, excluded % max(num_arms, 1)


def draw(indptr: Tensor, indices: Tensor, weights: Weights | None, gamma: float, hop: Hop, stream: Tensor) -> Drawn:
    kernel, inputs, cost = method_for(indptr.numpy(), indices.numpy(), hop.tickets, weights, gamma)
    starts, stops = map(optional, hop.ranges or (None, None))
    askers, excluded = _askers(hop, len(indices))
    arrays = hop.rows.numpy(), hop.rowptr.numpy(), starts, stops, excluded
    rows, out = Rows(*arrays, hop.fanout, hop.depth, hop.first_target, askers), new_slots(hop.num_edges)
    launch(kernel, hop.num_edges * cost, inputs, int(stream), rows, out)
    return Drawn(*map(torch.from_numpy, out))
