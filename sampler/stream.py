"""A sampler's random stream, which no other thread, process or rank repeats."""

import os
import threading
from typing import Any

import torch
from torch.utils.data import get_worker_info

from thanos_gnn.kernels.rng import fold, stream_start
from thanos_gnn.kernels.types import Counters, Transient
from thanos_gnn.sampler.memory import outside_inference_mode, unshare


class Turns:
    """Lets one thread at a time use a policy and its streams. A copy, or a forked child, starts with no one's turn."""

    def __init__(self) -> None:
        self._locks: dict[int, Any] = {}

    def __call__(self) -> Any:
        return self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), threading.RLock())

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Turns, ()


class Stream:
    """All that a frozen view must not share. The counters stay on the device, for CUDA graphs to advance."""

    @outside_inference_mode()
    def __init__(self, seed: int, rank: int, device: torch.device) -> None:
        self.counters = Counters(*(torch.zeros(1, dtype=torch.int64, device=device) for _ in Counters._fields))
        self.workspace = Transient()
        self.restart(seed, rank, 0)

    def restart(self, seed: int, rank: int, calls: int) -> None:
        self.seed, self.rank, self._home = seed, rank, _here()
        self.counters.stream.fill_(stream_start(seed, rank) + calls)

    @property
    def calls(self) -> int:
        return int(self.counters.stream) - stream_start(self.seed, self.rank)

    def claim(self) -> None:
        """In a `DataLoader`'s worker or a forked child, move to a stream that no parent or sibling has."""
        if (here := _here()) != self._home:
            process, worker_seed = here
            unshare(*self.counters)
            self.restart(fold(self.seed, process if worker_seed is None else worker_seed), self.rank, self.calls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy goes on with the same draws, in whatever process."""
        vars(self).update(state, _home=_here())
        unshare(*self.counters)


def _here() -> tuple[int, int | None]:
    worker = get_worker_info()
    return os.getpid(), None if worker is None else worker.seed
