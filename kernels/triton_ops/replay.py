"""Replaying a run of launches from a CUDA graph, so that the host pays for one."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor


def can_replay(device: torch.device) -> bool:
    return device.type == "cuda"


def is_capturing(device: torch.device) -> bool:
    """Whether the caller is recording a CUDA graph of its own."""
    return can_replay(device) and torch.cuda.is_current_stream_capturing()


@cache
def _recording_stream(device: int) -> torch.cuda.Stream:
    """One for all recordings. torch deals its 32 streams round and round, so a new one may be another thread's."""
    return torch.cuda.Stream(device)


class Replay:
    """Launches plainly the first time, which compiles the kernels; records the second time; and then replays.

    Every call must ask for the same launches, which allocate nothing. The inputs are vectors of at most the same
    `lengths`, and any but the first may be None.

    Only the main thread records: while any thread does, torch refuses random operations on the GPU in all others.
    """

    def __init__(self) -> None:
        self._met = False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor | None] = []

    def __call__(self, launches: Callable[..., None], inputs: tuple[Any, ...], lengths: tuple[int, ...]) -> None:
        may_record = (
            self._met and can_replay(inputs[0].device) and threading.current_thread() is threading.main_thread()
        )
        if self._graph is None and not may_record:
            self._met = True
            return launches(*inputs)
        if self._graph is None:
            with torch.inference_mode(False):  # they are changed in place later, perhaps outside that mode
                self._inputs = [None if x is None else x.new_empty(n) for x, n in zip(inputs, lengths, strict=True)]
        for held, given in zip(self._inputs, inputs, strict=True):
            if held is not None:
                held[: given.shape[0]].copy_(given)
        if self._graph is None:
            self._graph = self._record(launches)
        return self._graph.replay()

    def _record(self, launches: Callable[..., None]) -> torch.cuda.CUDAGraph:
        """Not with `torch.cuda.graph`, which waits for the device and empties the allocator's cache."""
        with torch.inference_mode(False):  # torch's own random state for graphs is changed in place later too
            graph, own = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
            side = _recording_stream(torch.cuda.current_device())
            # The default stream cannot record. Beginning resets random state that a caller's graph may be using.
            side.wait_stream(own)
            with torch.cuda.stream(side):
                graph.capture_begin(capture_error_mode="relaxed")  # so that the collector may free other graphs
                try:
                    launches(*self._inputs)
                finally:
                    graph.capture_end()
            own.wait_stream(side)
        return graph
