"""Seeds and fan-outs, from the forms that callers give to the one that kernels take."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.graph import Graph


def as_fanouts(fanouts: Any) -> list[int]:
    if isinstance(fanouts, str) or not isinstance(fanouts, Iterable):
        raise TypeError(f"fanouts must be a list with one integer a hop, such as [3, 3]; got {fanouts!r}")
    listed = fanouts.tolist() if hasattr(fanouts, "tolist") else list(fanouts)
    if not listed:
        raise ValueError("fanouts must have at least one hop; got []")
    return [checks.whole_number("each of fanouts", fanout, -1) for fanout in listed]


def as_ids(seeds: Any, graph: Graph) -> Tensor:
    """Checked int64 node ids on the graph's device, from ids or a boolean mask."""
    seeds = checks.as_tensor("seeds", seeds)
    if seeds.dtype == torch.bool:
        if seeds.shape != (graph.num_nodes,):
            raise ValueError(f"a mask of seeds must have shape [{graph.num_nodes}]; got {list(seeds.shape)}")
        seeds = seeds.nonzero().flatten()
    seeds = _vector(seeds)
    checks.check_ids("seeds", seeds, graph.num_nodes)
    return (seeds if seeds.device == graph.device else seeds.to(graph.device)).contiguous()


def as_padded_ids(seeds: Any, graph: Graph, bad: Tensor) -> Tensor:
    """As `as_ids` with no host read: ids out of range become padding, and all but -1 are counted in `bad`."""
    seeds = _vector(seeds).to(graph.device, non_blocking=graph.device.type == "cuda")
    ids = seeds.clamp(min=-1).masked_fill_(seeds >= graph.num_nodes, -1)
    bad += (ids != seeds).sum()
    return ids


def _vector(seeds: Any) -> Tensor:
    ids = checks.integers("seeds", seeds)
    if ids.dim() != 1:
        raise ValueError(f"seeds must be a vector of node ids; got shape {list(ids.shape)}")
    return ids.long()
