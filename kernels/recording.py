"""Recording a CUDA graph, where a failure costs only speed."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import torch


@cache
def recording_stream(device: int) -> torch.cuda.Stream:
    """One for all recordings. torch deals its 32 streams round and round, so a new one may be another thread's."""
    return torch.cuda.Stream(device)


def recorded(work: Callable[[], object], error_mode: str) -> torch.cuda.CUDAGraph | None:
    """A graph of what `work` launches on the current device, or None. Either way, none of that has run."""
    try:
        return _record(work, error_mode)
    except RuntimeError as error:
        cause = str(error.__context__ or error).partition("\n")[0]
    # A capture that fails leaves torch's generator refusing all random operations, until another one ends.
    spare = torch.empty(1, device="cuda")
    with suppress(RuntimeError):
        _record(spare.zero_, error_mode)
    warnings.warn(f"launching plainly, which is slower, because a CUDA graph was not recorded: {cause}", stacklevel=1)
    return None


def _record(work: Callable[[], object], error_mode: str) -> torch.cuda.CUDAGraph:
    """Not with `torch.cuda.graph`, which waits for the device, and after a failure stays on its stream."""
    with torch.inference_mode(False):  # torch's own random state for graphs is changed in place later
        graph, caller = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        side = recording_stream(torch.cuda.current_device())
        # The default stream cannot record. Beginning resets random state that a caller's graph may be using.
        side.wait_stream(caller)
        with torch.cuda.stream(side):
            graph.capture_begin(capture_error_mode=error_mode)
            try:
                work()
            finally:
                graph.capture_end()
        caller.wait_stream(side)
    return graph
