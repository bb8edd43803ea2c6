"""Replaying a static training step from a CUDA graph, so that it costs the host one launch."""

import gc
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_STEPS = 3
"""Steps that run eagerly first, to compile kernels and create the optimizer's state. They count as training."""


class CapturedStep:
    """Calls `step(seeds)` with seeds padded to `batch_size`. Its result is overwritten by the next call."""

    def __init__(self, step: Callable[[Tensor], Tensor], batch_size: int, device: torch.device) -> None:
        self._step, self._device = step, device
        self._seeds = torch.full((batch_size,), -1, device=device)
        self._calls = 0

    def __call__(self, seeds: Tensor) -> Tensor:
        self._seeds[: len(seeds)] = seeds
        if len(seeds) < len(self._seeds):
            self._seeds[len(seeds) :].fill_(-1)
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls == 1:
                self._side, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            if self._calls <= WARM_UP_STEPS:
                self._side.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._side), warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
                    self._result = self._step(self._seeds)
                torch.cuda.current_stream().wait_stream(self._side)
                return self._result
            if self._calls == WARM_UP_STEPS + 1:
                gc.collect()  # an earlier trainer's graph would break the capture if it were freed during it
                with torch.cuda.graph(self._graph, stream=self._side):  # records the step without running it
                    self._result = self._step(self._seeds)
            self._graph.replay()
            return self._result
