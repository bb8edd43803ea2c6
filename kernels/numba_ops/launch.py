"""How kernels are compiled, and how they are spread over torch's number of threads."""

import os
import threading
import warnings
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import torch
from numpy.typing import NDArray

Array = NDArray[Any]

_SOURCES = sorted([*Path(__file__).parent.glob("*.py"), *Path(__file__).parents[1].glob("*.py")])
_EDITION = zlib.crc32(b"".join(map(Path.read_bytes, _SOURCES)))


def _entry_point(function: Callable[..., Any], **options: Any) -> Any:
    """Numba's cache notices a change only in a kernel's own file, so its name stands for all that it may call."""
    function.__qualname__ += f"_{_EDITION:08x}"
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        _note_that_nothing_is_cached()
        return numba.njit(function, **options)


@cache
def _note_that_nothing_is_cached() -> None:
    warnings.warn("Numba can write no cache, so each run compiles again; set NUMBA_CACHE_DIR to a folder", stacklevel=1)


threaded = partial(_entry_point, parallel=True)
"""An entry point that takes `parts` first and runs that many shares of its work, through `launch`."""

serial = partial(_entry_point, error_model="numpy")
"""An entry point that runs on one thread."""

_CALLED_BY_KERNELS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

allocating = numba.njit(**_CALLED_BY_KERNELS)
"""One thread's share of a kernel, where that needs scratch space."""

inner = numba.njit(_nrt=False, forceinline=True, **_CALLED_BY_KERNELS)
"""A function that allocates nothing. It counts no references, which threads would fight over."""

summing = numba.njit(_nrt=False, fastmath={"reassoc", "contract"}, **_CALLED_BY_KERNELS)
"""An `inner` function whose sums may be reordered into vectors. NaN and infinity keep their meaning."""

_GRAIN = 20_000
_owner: int | None = None
_pool = threading.Lock()
"""Numba's own `workqueue` threads abort the process if two callers use them at once."""


def launch(kernel: Callable[..., Any], nanoseconds: int, *args: Any) -> Any:
    """Run a `threaded` kernel on as many threads as about `nanoseconds` of work can keep busy."""
    global _owner
    threads = min(torch.get_num_threads(), _pool_size())
    parts = parts_for.py_func(nanoseconds, threads)
    if threads > 1 and _owner not in (None, os.getpid()):
        raise RuntimeError(
            "this process was forked after its parent started threads, which do not survive a fork: "
            "use the 'spawn' start method, or call torch.set_num_threads(1) in the child"
        )
    if parts == 1:
        return kernel(1, *args)
    _owner = os.getpid()
    with _pool:
        if threads == _pool_size():
            return kernel(parts, *args)
        before = numba.get_num_threads()
        numba.set_num_threads(threads)
        try:
            return kernel(parts, *args)
        finally:
            numba.set_num_threads(before)


@cache
def _pool_size() -> int:
    """Start Numba's pool. That resets the thread count of an OpenMP runtime shared with torch, so restore it."""
    before = torch.get_num_threads()
    size = numba.get_num_threads()
    if torch.get_num_threads() != before:
        torch.set_num_threads(before)
    return size


@inner
def parts_for(nanoseconds: int, threads: int) -> int:
    return max(1, min(threads, nanoseconds // _GRAIN))


@inner
def share(part: int, parts: int, count: int) -> tuple[int, int]:
    """The range of `count` items that `part` owns."""
    return count * numba.int64(part) // parts, count * (numba.int64(part) + 1) // parts
