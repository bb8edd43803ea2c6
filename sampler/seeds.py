"""Seeds, from the forms that callers give to the one that kernels take."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.graph import Graph


def as_ids(seeds: Any, graph: Graph, num_nodes: int | None = None) -> Tensor:
    """Checked int64 ids on the graph's device, from ids or a mask, of all nodes or of a type that has `num_nodes`."""
    seeds, size = checks.as_tensor("seeds", seeds), graph.num_nodes if num_nodes is None else num_nodes
    ids = unchecked_ids(seeds, size, graph.device)
    checks.check_ids("seeds", ids, size)
    refuse_integer_mask(seeds, size)
    return ids


def refuse_integer_mask(seeds: Tensor, num_nodes: int) -> None:
    """As ids, it would train on nodes 0 and 1 alone."""
    one_a_node = seeds.shape == (num_nodes,) and num_nodes > 2
    if one_a_node and not is_mask(seeds, num_nodes) and seeds.max() == 1 and seeds.min() >= 0:
        raise ValueError(
            f"the seeds are {num_nodes} zeros and ones of {seeds.dtype}, which look like a mask: call .bool() on them"
        )


def is_mask(seeds: Tensor, num_nodes: int) -> bool:
    """uint8 is a mask, as in torch's indexing, where it can be one."""
    return seeds.dtype == torch.bool or (
        seeds.dtype == torch.uint8 and seeds.shape == (num_nodes,) and bool((seeds <= 1).all())
    )


def unchecked_ids(seeds: Any, num_nodes: int, device: torch.device, allow_mask: bool = True) -> Tensor:
    """As `as_ids`, but leaves their range to the kernels, and so waits for the device only to count a mask."""
    seeds = checks.as_tensor("seeds", seeds)
    if allow_mask and is_mask(seeds, num_nodes):
        if seeds.shape != (num_nodes,):
            raise ValueError(f"a mask of seeds must have shape [{num_nodes}]; got {list(seeds.shape)}")
        seeds = seeds.nonzero().flatten()
    ids = checks.integers("seeds", seeds)
    if ids.dim() != 1:
        raise ValueError(f"seeds must be a vector of node ids; got shape {list(ids.shape)}")
    return on_device(ids, device).contiguous()


def on_device(ids: Tensor, device: torch.device) -> Tensor:
    """As int64. A copy to a GPU does not wait for it."""
    if ids.dtype == torch.int64 and ids.device == device:
        return ids
    return ids.to(device, torch.int64, non_blocking=device.type == "cuda")


def distinct(ids: Tensor) -> Tensor:
    """`unique` of ids that are not negative. On the host, NumPy sorts many times faster than torch."""
    if not ids.is_cpu:
        return ids.unique()
    ordered = np.sort(ids.numpy())
    return torch.from_numpy(ordered[np.diff(ordered, prepend=-1) > 0])
