"""Replaying a static training step from a CUDA graph, so that it costs the host one launch."""

import gc
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from thanos_gnn.kernels.recording import recorded, recording_stream

WARM_UP_STEPS = 3
"""Steps that run eagerly first, to compile kernels and create the optimizer's state. They count as training."""


class CapturedStep:
    """Calls `step(seeds)` with seeds padded to `batch_size`. Its result is overwritten by the next call.

    If the step cannot be recorded, it goes on running eagerly.
    """

    def __init__(self, step: Callable[[Tensor], Tensor], batch_size: int, device: torch.device) -> None:
        self._step, self._device = step, device
        self._seeds = torch.full((batch_size,), -1, device=device)
        self._calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, seeds: Tensor) -> Tensor:
        self._seeds[: len(seeds)] = seeds
        if len(seeds) < len(self._seeds):
            self._seeds[len(seeds) :].fill_(-1)
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls == WARM_UP_STEPS + 1:
                gc.collect()  # an earlier trainer's graph would break the capture if it were freed during it
                torch.cuda.synchronize()
                torch.cuda.empty_cache()  # a graph's memory is its own, and cannot come from the cache
                self._graph = recorded(self._run, "global")
            if self._graph is None:
                self._run_eagerly()
            else:
                self._graph.replay()
            return self._result

    def _run(self) -> None:
        self._result = self._step(self._seeds)

    def _run_eagerly(self) -> None:
        """On the stream that records, since libraries set up their memory for each stream."""
        side, caller = recording_stream(torch.cuda.current_device()), torch.cuda.current_stream()
        side.wait_stream(caller)
        with torch.cuda.stream(side), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            self._run()
        caller.wait_stream(side)
