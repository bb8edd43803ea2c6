"""Large arrays whose memory is used again once nothing refers to it. Fresh pages cost more than filling them."""

import math
import weakref
from collections import deque
from collections.abc import Hashable
from contextlib import suppress

import numpy as np

from thanos_gnn.kernels.backend import Workspace
from thanos_gnn.kernels.numba_ops.launch import Array

LARGE = 2**18
"""Bytes from which the system's allocator may hand out fresh pages."""

_LINE = 64


def recycled(workspace: Workspace, purpose: Hashable, dtype: type, *shape: int) -> Array:
    """`np.empty`. Up to two dropped arrays are kept for each `purpose`, for as long as the `workspace` is."""
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    if size < LARGE:
        return np.empty(shape, dtype)
    idle = workspace.setdefault(("idle", purpose), deque(maxlen=2))
    memory = None
    with suppress(IndexError):
        memory = idle.pop()
    if memory is None or not size <= len(memory) <= 2 * size:
        block = np.empty(size + size // 8, np.uint8)  # the next batch may be a little larger
        memory = block.data[-block.ctypes.data % _LINE :]
    # NumPy makes this the base of every view, so it lives exactly as long as any of them, or a tensor on one.
    lease: Array = np.frombuffer(memory, dtype, count)
    weakref.finalize(lease, idle.append, memory).atexit = False
    return lease.reshape(shape)
