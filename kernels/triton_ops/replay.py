"""Replaying a run of launches from a CUDA graph, so that the host pays for one."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.kernels.recording import recorded


def can_replay(device: torch.device) -> bool:
    return device.type == "cuda"


def is_capturing(device: torch.device) -> bool:
    """Whether the caller is recording a CUDA graph of its own."""
    return can_replay(device) and torch.cuda.is_current_stream_capturing()


class Replay:
    """Launches plainly the first time, which compiles the kernels; records the second time; and then replays.

    Every call must ask for the same launches, which allocate nothing. The inputs are vectors of at most the same
    `lengths`, and any but the first may be None.

    Only the main thread records: while any thread does, torch refuses random operations on the GPU in all others.
    If that fails, it goes on launching plainly.
    """

    def __init__(self) -> None:
        self._met = self._failed = False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor | None] = []

    def __call__(self, launches: Callable[..., None], inputs: tuple[Any, ...], lengths: tuple[int, ...]) -> None:
        if self._graph is None and self._may_record(inputs[0].device):
            with torch.inference_mode(False):  # they are changed in place later, perhaps outside that mode
                self._inputs = [None if x is None else x.new_empty(n) for x, n in zip(inputs, lengths, strict=True)]
            self._hold(inputs)
            self._graph = self._record(launches)
            self._failed = self._graph is None
        elif self._graph is not None:
            self._hold(inputs)
        self._met = True
        return launches(*inputs) if self._graph is None else self._graph.replay()

    def _may_record(self, device: torch.device) -> bool:
        on_main_thread = threading.current_thread() is threading.main_thread()
        return self._met and not self._failed and can_replay(device) and on_main_thread

    def _hold(self, inputs: tuple[Any, ...]) -> None:
        for held, given in zip(self._inputs, inputs, strict=True):
            if held is not None:
                held[: given.shape[0]].copy_(given)

    def _record(self, launches: Callable[..., None]) -> torch.cuda.CUDAGraph | None:
        return recorded(lambda: launches(*self._inputs), "relaxed")  # so that the collector may free other graphs
