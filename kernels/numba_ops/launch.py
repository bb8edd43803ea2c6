"""How kernels are compiled, and how they are spread over torch's number of threads."""

import os
import threading
import warnings
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numba.core import event
from numba.extending import register_jitable
from numpy.typing import NDArray

from thanos_gnn.kernels.notice import announce_compiling
from thanos_gnn.kernels.numba_ops.calls import FORK, address_of, in_parts, run_task

Array = NDArray[Any]

_SOURCES = sorted([*Path(__file__).parent.glob("*.py"), *Path(__file__).parents[1].glob("*.py")])
_EDITION = zlib.crc32(b"".join(map(Path.read_bytes, _SOURCES)))


class _Announcer(event.Listener):
    """Numba sends this event only for a function that it did not find in its cache."""

    def on_start(self, compiling: Any) -> None:
        if compiling.data["dispatcher"].py_func.__module__.startswith(f"{__package__}."):
            announce_compiling("Numba")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    """Numba's cache notices a change only in a kernel's own file, so its name stands for all that it may call."""
    function.__qualname__ += f"_{_EDITION:08x}"
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        _note_that_nothing_is_cached()
        return numba.njit(function, **options)


@cache
def _note_that_nothing_is_cached() -> None:
    warnings.warn("Numba can write no cache, so each run compiles again; set NUMBA_CACHE_DIR to a folder", stacklevel=1)


class Kernel:
    """A function of `part, parts, *args` that does one thread's share of some work. It returns None or a count."""

    def __init__(self, function: Callable[..., int | None], **options: Any) -> None:
        def start(fork: int, kernel: int, parts: int, args: tuple[Any, ...]) -> int:
            return in_parts(fork, kernel, parts, args)

        start.__qualname__ = f"start_{function.__module__.rpartition('.')[2]}_{function.__name__}"
        self.start = _cached(start, _nrt=False)
        self.function = _cached(function, no_cpython_wrapper=True, **options)
        self._compiled: dict[Any, int] = {}

    def address(self, *args: Any) -> int:
        """That of its code for arguments like these."""
        if (address := self._compiled.get(form := _form(args))) is None:
            address = self._compiled[form] = address_of(self.function, tuple(map(numba.typeof, (0, 1, *args))))
        return address


def _form(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """All that Numba's types for `values` depend on, in a small part of the time that `numba.typeof` takes."""
    return tuple([
        (value.dtype, value.ndim, value.flags.num) if type(value) is np.ndarray
        else _form(value) if isinstance(value, tuple)
        else type(value)
        for value in values
    ])  # fmt: skip


threaded = partial(Kernel, _nrt=False)
"""A kernel that allocates nothing. It counts no references, which threads would fight over."""

allocating = Kernel
"""A kernel that needs scratch space."""

summing = partial(threaded, fastmath={"reassoc", "contract"})
"""A kernel whose sums may be reordered into vectors. NaN and infinity keep their meaning."""

inner = register_jitable(_nrt=False, forceinline=True, error_model="numpy", no_cfunc_wrapper=True)
"""A part of a kernel. Unlike `njit`, this does not compile it again for each constant argument."""


class Team(NamedTuple):
    """The threads that `in_parts` may use."""

    fork: int
    size: int


ALONE = Team(0, 1)

_GRAIN = 20_000
_owner: int | None = None
_pool = threading.Lock()
"""Numba's own `workqueue` threads abort the process if two callers use them at once."""


@partial(_cached, parallel=True, no_cpython_wrapper=True)
def _fork(task: int, job: int, parts: int) -> None:
    for part in numba.prange(parts):
        run_task(task, job, part)


def launch(kernel: Kernel, nanoseconds: int, *args: Any) -> int:
    """Run `kernel` on as many threads as about `nanoseconds` of work can keep busy. Returns the sum of its counts."""
    team = team_for(nanoseconds)
    return run(kernel, team, team.size, *args)


def team_for(nanoseconds: int) -> Team:
    threads = torch.get_num_threads()
    if threads == 1:
        return ALONE
    if _owner not in (None, os.getpid()):
        raise RuntimeError(
            "this process was forked after its parent started threads, which do not survive a fork: "
            "use the 'spawn' start method, or call torch.set_num_threads(1) in the child"
        )
    parts = parts_for(nanoseconds, threads)
    return ALONE if parts == 1 else Team(_whole_pool().fork, min(parts, _whole_pool().size))


def run(kernel: Kernel, team: Team, parts: int, *args: Any) -> int:
    """Run `parts` shares of `kernel`. A lone one may itself spread work over the `team`."""
    global _owner
    call = team.fork, kernel.address(*args), parts, args
    if team.size == 1:
        total = kernel.start(*call)
    else:
        _owner, threads = os.getpid(), torch.get_num_threads()
        with _pool:
            total = kernel.start(*call) if threads >= _whole_pool().size else _start_on(threads, kernel, call)
    if total < 0:
        raise MemoryError("a kernel could not allocate its scratch space")
    return int(total)


def _start_on(threads: int, kernel: Kernel, call: tuple[Any, ...]) -> int:
    before = numba.get_num_threads()
    numba.set_num_threads(threads)
    try:
        return kernel.start(*call)
    finally:
        numba.set_num_threads(before)


@cache
def _whole_pool() -> Team:
    """Start Numba's pool. That resets the thread count of an OpenMP runtime shared with torch, so restore it."""
    before = torch.get_num_threads()
    size = numba.get_num_threads()
    if torch.get_num_threads() != before:
        torch.set_num_threads(before)
    return Team(address_of(_fork, FORK), size)


@inner
def parts_for(nanoseconds: int, threads: int) -> int:
    return max(1, min(threads, nanoseconds // _GRAIN))


@inner
def share(part: int, parts: int, count: int) -> tuple[int, int]:
    """The range of `count` items that `part` owns."""
    return count * part // parts, count * (part + 1) // parts


@inner
def fill(values: Array, start: int, stop: int, value: float) -> None:
    """`values[start:stop] = value`, which is slow to compile."""
    for i in range(start, stop):
        values[np.uint64(i)] = value
