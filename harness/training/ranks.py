"""Joining the other processes that torchrun started, and failing with them in place of waiting for ever."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler.sharding import from_all


class _Joined(NamedTuple):
    waiting: dist.ProcessGroup
    """Reading or writing may outlast NCCL's ten minutes. Gloo can wait a day, and still notices a rank that died."""
    by_caller: bool
    """Whether the default group is the caller's."""


_JOINED: ContextVar[_Joined | None] = ContextVar("joined", default=None)


@contextmanager
def joined() -> Iterator[None]:
    """The ranks meet before they know their devices. They leave together, so all then see what the first wrote."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or _JOINED.get():
        yield
        return
    with ExitStack() as stack:
        if not (by_caller := dist.is_initialized()):
            dist.init_process_group("gloo")
            stack.callback(dist.destroy_process_group)
        waiting = dist.new_group(backend="gloo", timeout=timedelta(days=1))
        backend = waiting._get_backend(torch.device("cpu"))
        token = _JOINED.set(_Joined(waiting, by_caller))
        try:
            yield
            dist.barrier(waiting)
        finally:
            _JOINED.reset(token)
            dist.destroy_process_group(waiting)
            # Whichever goes last waits for gloo's threads, which may need the GIL. torch 2.7's group would hold it.
            del waiting, backend


@contextmanager
def process_group(device_name: str) -> Iterator[dist.ProcessGroup | None]:
    """The group for tensors on that device, or None for a process that is alone."""
    with joined():
        if (ranks := _JOINED.get()) is None:
            yield None
        elif ranks.by_caller or (device := choose_device(device_name)).type != "cuda":
            yield dist.group.WORLD
        else:
            torch.cuda.set_device(device)
            yield dist.new_group(backend="nccl")


def is_first_rank() -> bool:
    """Of those that are `joined`. It writes the files."""
    return (ranks := _JOINED.get()) is None or ranks.waiting.rank() == 0


def of_first_rank(value: Any, group: dist.ProcessGroup | None) -> Any:
    """For a decision that all ranks must share."""
    return value if group is None else from_all(value, group)[0]


@contextmanager
def failing_together() -> Iterator[None]:
    """Among `joined` ranks, an error in one's files ends the block with an error on all."""
    try:
        yield
    except (UserError, OSError) as error:
        _from_all(str(error))
        raise
    for rank, failure in enumerate(_from_all(None)):
        if failure is not None:
            raise UserError(f"on rank {rank}, {failure}")


def require_same(value: Any, what: str) -> None:
    """Of all `joined` ranks."""
    first, *others = _from_all(value)
    for rank, other in enumerate(others, 1):
        if other != first:
            raise UserError(f"ranks 0 and {rank} do not see the same {what}; put it on a file system that they share")


def _from_all(value: Any) -> list[Any]:
    return [value] if (ranks := _JOINED.get()) is None else from_all(value, ranks.waiting)
