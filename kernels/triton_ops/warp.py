"""How the threads of a one-warp program help each other. Each holds one element of a [WARP] tensor.

The draw gives each row a run of threads, of which the first is its *leader*.
"""

import triton
import triton.language as tl

WARP = tl.constexpr(32)


@triton.jit
def next_leader(leader: tl.tensor, waiting: tl.tensor) -> tl.tensor:
    """The leader of the first row that has a `waiting` thread, or WARP if none has."""
    return tl.min(tl.where(waiting, leader, WARP))


@triton.jit
def held_by(thread: tl.tensor, values: tl.tensor) -> tl.tensor:
    """One thread's element of `values`, for all threads."""
    return tl.gather(values, thread + tl.full([WARP], 0, tl.int32), 0)


@triton.jit
def scalar_of(thread: tl.tensor, values: tl.tensor) -> tl.tensor:
    """`held_by` as a scalar, which can join a tile of any shape."""
    return tl.reshape(tl.gather(values, thread + tl.full([1], 0, tl.int32), 0), [])
