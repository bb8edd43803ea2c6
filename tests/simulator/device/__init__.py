"""A device `cuda` for a torch that has none."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

from tests.simulator.device import graphs, tensors
from tests.simulator.device.graphs import submit
from tests.simulator.device.marks import mark_on_gpu
from tests.simulator.device.rules import Rules

__all__ = ["NAME", "mark_on_gpu", "pretend_device", "submit"]

NAME = "simulated H100"
TOTAL_BYTES, FREE_BYTES = 2**31, 2**30
"""Far less than an H100 has, because caches are sized by it and the host holds them."""


def _returning(value: Any) -> Any:
    return lambda *_, **__: value


_CUDA = {
    "is_available": _returning(True),
    "device_count": _returning(1),
    "current_device": _returning(0),
    "set_device": _returning(None),
    "_lazy_init": _returning(None),
    "device": _returning(nullcontext()),
    "device_of": _returning(nullcontext()),
    "get_device_name": _returning(NAME),
    "get_device_capability": _returning((9, 0)),
    "get_device_properties": _returning(SimpleNamespace(name=NAME, total_memory=TOTAL_BYTES, major=9, minor=0)),
    "is_bf16_supported": _returning(True),
    "mem_get_info": _returning((FREE_BYTES, TOTAL_BYTES)),
    "memory_allocated": _returning(0),
    "memory_reserved": _returning(0),
    "max_memory_allocated": _returning(0),
    "max_memory_reserved": _returning(0),
    "reset_peak_memory_stats": _returning(None),
    "empty_cache": _returning(None),
    "get_rng_state": lambda *_: torch.get_rng_state(),
    "set_rng_state": _returning(None),
    "synchronize": lambda *_: graphs.wait("synchronize"),
    "Stream": graphs.Stream,
    "stream": graphs.on_stream,
    "current_stream": graphs.current_stream,
    "Event": graphs.Event,
    "CUDAGraph": graphs.CUDAGraph,
    "graph": graphs.capturing,
    "is_current_stream_capturing": graphs.is_capturing,
}
_ACCELERATOR = {"synchronize": _CUDA["synchronize"], "current_accelerator": _returning(None)}
_run_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]


def _run_thread_under_rules(thread: threading.Thread) -> None:
    with Rules():
        _run_thread(thread)


@contextmanager
def pretend_device() -> Iterator[None]:
    """For this thread, and those that start within the block. Afterwards torch is as it was."""
    # These keep lists of torch's functions, which must be the real ones.
    import_module("torch._dynamo")
    import_module("torch_geometric")
    with torch.device("cpu"):
        torch.empty(0)

    with ExitStack() as stack:
        for owner, replacements in (
            (torch, tensors.FUNCTIONS),
            (torch._C, {"_group_tensors_by_device_and_dtype": tensors.group}),
            (torch.Tensor, tensors.METHODS),
            (torch.cuda, _CUDA),
            (torch.accelerator, _ACCELERATOR),
            (threading.Thread, {"_bootstrap_inner": _run_thread_under_rules}),
        ):
            for name, replacement in replacements.items():
                stack.enter_context(patch.object(owner, name, replacement))
        stack.enter_context(Rules())
        yield
