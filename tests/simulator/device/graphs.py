"""Streams, events and CUDA graphs. All work runs at once, so streams differ only in their numbers."""

import itertools
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import _disable_current_modes

from tests.simulator.counts import count
from tests.simulator.device.marks import is_on_gpu, is_pinned, storages, tensors_in, thread

NamedTensors = list[tuple[str, Tensor]]


class Stream:
    _numbers = itertools.count()

    def __init__(self, *_: Any, **__: Any) -> None:
        self.cuda_stream = next(self._numbers)

    def wait_stream(self, stream: "Stream") -> None:
        pass

    def wait_event(self, event: "Event") -> None:
        pass

    def synchronize(self) -> None:
        wait("synchronize")


_DEFAULT_STREAM = Stream()


def current_stream(device: Any = None) -> Stream:
    return thread.stream or _DEFAULT_STREAM


def on_stream(stream: Stream | None) -> AbstractContextManager[None]:
    return thread.holding("stream", stream or thread.stream)


class Event:
    """It reads the host's clock, not the simulated one."""

    def __init__(self, **_: Any) -> None:
        self._time = 0.0

    def record(self, stream: Stream | None = None) -> None:
        self._time = time.perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        wait("synchronize")

    def elapsed_time(self, end: "Event") -> float:
        return 1e3 * (end._time - self._time)


def is_capturing() -> bool:
    return thread.capture is not None


def wait(cause: str) -> None:
    """The host needs a result of the GPU."""
    if is_capturing():
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({cause})")
    count("wait", cause)


def submit(kernel: str, tensors: NamedTensors, run: Callable[[], None]) -> None:
    """Launch a Triton kernel on the current stream."""
    for name, tensor in tensors:
        if tensor.numel() and not (is_on_gpu(tensor) or is_pinned(tensor)):
            raise ValueError(f"Pointer argument {name} of {kernel} cannot be accessed from Triton (cpu tensor?)")
    count("kernel", kernel)
    if is_capturing():
        thread.capture.add_kernel(kernel, tensors, run)
    run()


class CUDAGraph:
    """A capture runs the work and then undoes it. A replay repeats it on the same addresses."""

    def __init__(self) -> None:
        self._steps: list[Callable[[], None]] = []
        self._originals: dict[int, tuple[UntypedStorage, UntypedStorage]] = {}
        self._pool: list[UntypedStorage] = []
        self._borrowed: list[tuple[str, weakref.ref[UntypedStorage]]] = []

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        if is_capturing():
            raise RuntimeError("a CUDA graph is being captured already")
        if current_stream() is _DEFAULT_STREAM:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream")
        thread.capture = self
        count("capture")

    def capture_end(self) -> None:
        thread.capture = None
        with _disable_current_modes():
            for storage, original in self._originals.values():
                storage.copy_(original)
        self._originals.clear()

    def replay(self) -> None:
        if is_capturing():
            raise RuntimeError("a CUDA graph cannot be replayed during a capture")
        for name, storage in self._borrowed:
            if storage() is None:
                raise RuntimeError(f"a CUDA graph points to freed memory: {name}")
        count("replay")
        with _disable_current_modes(), torch.inference_mode(), torch._C._AutoDispatchBelowADInplaceOrView():
            for step in self._steps:
                step()

    def save(self, tensors: Iterable[Tensor]) -> None:
        """Call this before the capture writes to them."""
        with _disable_current_modes():
            for storage in (tensor.untyped_storage() for tensor in tensors):
                if id(storage) not in self._originals:
                    self._originals[id(storage)] = storage, storage.clone()

    def keep_alive(self, tensor: Tensor) -> None:
        """What is allocated during a capture lasts as long as the graph."""
        self._pool.append(storages(tensor)[0])

    def add_kernel(self, kernel: str, tensors: NamedTensors, run: Callable[[], None]) -> None:
        self.save(tensor for _, tensor in tensors)
        for name, tensor in tensors:
            if tensor.numel():
                self._borrowed.append((f"{name} of {kernel}", weakref.ref(tensor.untyped_storage())))
        self._steps.append(run)

    def add_operation(self, operation: Callable[..., Any], args: Any, kwargs: dict[str, Any], result: Any) -> None:
        args, kwargs = _detached(args), {name: _detached(value) for name, value in kwargs.items()}
        outputs = [tensor.detach() for tensor in tensors_in([result])]

        def step() -> None:
            for output, fresh in zip(outputs, tensors_in([operation(*args, **kwargs)]), strict=True):
                if output.data_ptr() != fresh.data_ptr():
                    output.copy_(fresh)

        self._steps.append(step)


def _detached(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_detached, value))
    return value.detach() if isinstance(value, Tensor) else value


@contextmanager
def capturing(graph: CUDAGraph, pool: Any = None, stream: Stream | None = None, **_: Any) -> Iterator[None]:
    """`torch.cuda.graph`."""
    with on_stream(stream or Stream()):
        graph.capture_begin()
        try:
            yield
        finally:
            graph.capture_end()
