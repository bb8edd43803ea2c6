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
    ids = unchecked_ids(seeds, graph)
    checks.check_ids("seeds", ids, graph.num_nodes)
    return ids


def unchecked_ids(seeds: Any, graph: Graph, allow_mask: bool = True) -> Tensor:
    """As `as_ids`, but leaves their range to the kernels, and so waits for the device only to count a mask."""
    seeds = checks.as_tensor("seeds", seeds)
    if seeds.dtype == torch.bool and allow_mask:
        if seeds.shape != (graph.num_nodes,):
            raise ValueError(f"a mask of seeds must have shape [{graph.num_nodes}]; got {list(seeds.shape)}")
        seeds = seeds.nonzero().flatten()
    ids = checks.integers("seeds", seeds)
    if ids.dim() != 1:
        raise ValueError(f"seeds must be a vector of node ids; got shape {list(ids.shape)}")
    return on_device(ids, graph.device).contiguous()


def on_device(ids: Tensor, device: torch.device) -> Tensor:
    """As int64. A copy to a GPU does not wait for it."""
    if ids.dtype == torch.int64 and ids.device == device:
        return ids
    return ids.to(device, torch.int64, non_blocking=device.type == "cuda")
