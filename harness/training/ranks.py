"""Joining the other processes that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from thanos_gnn.harness.devices import choose_device


@contextmanager
def process_group(device_name: str) -> Iterator[dist.ProcessGroup | None]:
    """None for a process that is alone. The ranks leave together, so all then see what the first has written."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield None
        return
    with ExitStack() as stack:
        if not dist.is_initialized():
            device = choose_device(device_name)
            if device.type == "cuda":
                torch.cuda.set_device(device)
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            stack.callback(dist.destroy_process_group)
        # Writing may outlast NCCL's ten minutes. Gloo can wait that long, and still notices a rank that died.
        leaving = dist.new_group(backend="gloo", timeout=timedelta(days=1))
        stack.callback(dist.destroy_process_group, leaving)
        yield dist.group.WORLD
        dist.barrier(leaving)
