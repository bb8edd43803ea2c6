"""Ranks that a trainer has made, unknown to a loader or a `PygSampler`: they learn one policy, and do not lose it."""

import os
import warnings
from multiprocessing import parent_process
from typing import Any

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler

from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.sharding import from_all


class Ranks:
    """`home` is the process whose caller holds the sampler."""

    def __init__(self, home: int | None = None) -> None:
        self._home, self._found = home or os.getpid(), False

    def __reduce__(self) -> tuple[type, tuple[int]]:
        """A pickled sampler leaves its group, so its copy must look again."""
        return Ranks, (os.getpid(),)

    def before_teaching(self, sampler: Sampler, order: Any = None) -> None:
        """Join those that take their steps together. `order` gives the loader's inputs."""
        if self._found or not _in_ranks():
            return
        if (parent := parent_process()) is not None and parent.pid == self._home:
            raise RuntimeError(
                "this rank has a copy of a loader or PygSampler from the process that started it, as under ddp_spawn, "
                "so what it learns would be lost: use strategy='ddp', or build it in the rank, as in train_dataloader"
            )
        self._found = True
        if sampler.process_group is not None or dist.get_world_size() == 1:
            return
        if (model := DistributedDataParallel._get_active_ddp_module()) is not None:  # Lightning's steps run within it
            share_policy(sampler, model.process_group)
        elif (group := sharing_group(order)) is not None:
            share_policy(sampler, group)
        else:
            warnings.warn("each rank learns a policy of its own; to learn one, give a process_group", stacklevel=4)


def sharing_group(order: Any) -> dist.ProcessGroup | None:
    """All ranks, if `order` gives each of them an equal share of the inputs."""
    shares = isinstance(order, DistributedSampler) and _in_ranks() and order.num_replicas == dist.get_world_size()
    return dist.group.WORLD if shares else None


def share_policy(sampler: Sampler, group: dist.ProcessGroup) -> None:
    """Unless the ranks have different graphs, each of which needs its own. All of them call this together."""
    if len(set(from_all(sampler.graph.fingerprint, group))) == 1:
        sampler.process_group = group


def _in_ranks() -> bool:
    return dist.is_available() and dist.is_initialized()
