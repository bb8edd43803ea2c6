"""Large arrays whose memory is used again once nothing refers to it. Fresh pages cost more than filling them."""

import math
import weakref
from collections.abc import Hashable

import numpy as np

from thanos_gnn.kernels.numba_ops.launch import Array
from thanos_gnn.kernels.types import Workspace

LARGE = 2**18
"""Bytes from which the system's allocator may hand out fresh pages."""

_KEPT = 3
"""A loop holds one batch while the next is made, and the sampler the one that it last learned from."""


def recycled(workspace: Workspace, purpose: Hashable, dtype: type, *shape: int) -> Array:
    """`np.empty`. From `LARGE` bytes up, the `workspace` keeps the memory of the last three for each `purpose`."""
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    if size < LARGE:
        return np.empty(shape, dtype)
    kept = workspace.pop(("memory", purpose), [])  # out of the workspace, so that no other thread takes the same
    for i, (memory, holder) in enumerate(kept):
        if holder() is None and size <= len(memory) <= 2 * size:
            del kept[i]
            break
    else:
        memory = np.empty(size + size // 8, np.uint8).data  # the next batch may be a little larger
    # NumPy makes this the base of every view, so it lives exactly as long as any of them, or a tensor on one.
    lease: Array = np.frombuffer(memory, dtype, count)
    workspace["memory", purpose] = [(memory, weakref.ref(lease)), *kept[: _KEPT - 1]]
    return lease.reshape(shape)
