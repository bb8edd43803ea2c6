"""Replaying a run of launches from a CUDA graph, so that the host pays for one."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def can_replay(device: torch.device) -> bool:
    return device.type == "cuda"


def is_capturing(device: torch.device) -> bool:
    """Whether the caller is recording a CUDA graph of its own."""
    return can_replay(device) and torch.cuda.is_current_stream_capturing()


class Replay:
    """Launches plainly the first time, which compiles the kernels; records the second time; and then replays.

    Every call must ask for the same launches, on inputs of the same shapes, and those launches allocate nothing.
    Any input but the first may be None.

    Only the main thread records: while any thread does, torch refuses random operations on the GPU in all others.
    """

    def __init__(self) -> None:
        self._met = False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor | None] = []

    def __call__(self, launches: Callable[..., None], *inputs: Any) -> None:
        if self._graph is not None:
            for held, given in zip(self._inputs, inputs, strict=True):
                if held is not None:
                    held.copy_(given)
        elif self._met and can_replay(inputs[0].device) and threading.current_thread() is threading.main_thread():
            self._graph = self._record(launches, inputs)
        else:
            self._met = True
            return launches(*inputs)
        return self._graph.replay()

    def _record(self, launches: Callable[..., None], inputs: tuple[Tensor | None, ...]) -> torch.cuda.CUDAGraph:
        """Not with `torch.cuda.graph`, which waits for the device and empties the allocator's cache."""
        # What is made here is changed in place later, perhaps outside the caller's inference mode.
        with torch.inference_mode(False):
            self._inputs = [None if given is None else given.clone() for given in inputs]
            graph, own, side = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), torch.cuda.Stream()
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
