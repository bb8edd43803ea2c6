"""Device functions that map programs to rows and edges. Every offset is 64 bits wide."""

import math

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))
LOG2_E = tl.constexpr(math.log2(math.e))


@triton.jit
def program_items(SIZE: tl.constexpr) -> tl.tensor:
    """The SIZE consecutive indices that this program owns."""
    return tl.program_id(0).to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def extent(indptr: tl.tensor, row: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each row's first offset and its int32 length, which is 0 unless it is `live`."""
    start = tl.load(indptr + row, live, 0)
    return start, (tl.load(indptr + row + 1, live, 0) - start).to(tl.int32)


@triton.jit
def row_of(rowptr: tl.tensor, num_rows: tl.tensor, edge: tl.tensor) -> tl.tensor:
    """The last row that starts at or before each edge, by bisection."""
    row = edge * 0
    candidates = num_rows
    while candidates > 1:
        half = candidates // 2
        row = tl.where(tl.load(rowptr + row + half) <= edge, row + half, row)
        candidates -= half
    return row


@triton.jit
def load_flat(pointers: tl.tensor, mask: tl.tensor, other: tl.constexpr) -> tl.tensor:
    """`tl.load` that spreads a tile's last axes over a warp, so that axis 0 stays mostly within a thread.

    Each version of Triton lays out a load of several axes in its own way. One axis leaves it no choice.
    """
    pointers, mask = tl.broadcast(pointers, mask)
    values = tl.load(tl.reshape(pointers, [mask.numel]), tl.reshape(mask, [mask.numel]), other)
    return tl.reshape(values, mask.shape)


@triton.jit
def store_flat(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    """`tl.store` in the layout of `load_flat`, for arguments of one shape."""
    size: tl.constexpr = mask.numel
    tl.store(tl.reshape(pointers, [size]), tl.reshape(values, [size]), tl.reshape(mask, [size]))


@triton.jit
def anywhere(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32)) > 0


@triton.jit
def fast_exp(x: tl.tensor) -> tl.tensor:
    """exp2 is one instruction, because unlike exp it flushes results below 1e-38 to 0."""
    return tl.exp2(x * LOG2_E)


@triton.jit
def only_if(flag: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """`flag & mask` for a scalar flag, which the interpreter would spread as an integer and not as a boolean."""
    return tl.where(flag, mask.to(tl.int32), 0) != 0
