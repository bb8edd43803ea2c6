"""Weighted gather-and-sum and its two gradients. No atomics, so every sum has a fixed order."""

import torch
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.launch import cdiv, feature_tile, kernel, launch
from thanos_gnn.kernels.triton_ops.rows import extent, program_items, row_of


@kernel("out", "x")
def aggregate_kernel(
    out: tl.tensor,
    x: tl.tensor,
    rowptr: tl.tensor,
    sources: tl.tensor,
    weight: tl.tensor,
    num_rows: tl.int64,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program owns ROWS x COLUMNS of `out` [R, HEADS * WIDTH], and adds SLOTS edges a row at a time."""
    row = program_items(ROWS)[:, None, None]
    start, degree = extent(rowptr, row, row < num_rows)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    inside = column < HEADS * WIDTH
    total = tl.full([ROWS, SLOTS, COLUMNS], 0, tl.float32)
    longest = tl.max(degree)
    at = 0
    while at < longest:
        slot = at + tl.arange(0, SLOTS)[None, :, None]
        source = tl.load(sources + start + slot, slot < degree, -1).to(tl.int64)
        real = source >= 0
        if HEADS == 1:
            factor = tl.load(weight + start + slot, real, 0.0)
        else:
            factor = tl.load(weight + (start + slot) * HEADS + column // WIDTH, real & inside, 0.0)
        total += factor * tl.load(x + source * (HEADS * WIDTH) + column, real & inside, 0.0)
        at += SLOTS
    tl.store(out + row * (HEADS * WIDTH) + column, tl.sum(total, 1, keep_dims=True), (row < num_rows) & inside)


def aggregate(x: Tensor, rowptr: Tensor, sources: Tensor, weight: Tensor) -> Tensor:
    num_rows, (_, heads, width) = len(rowptr) - 1, x.shape
    out = x.new_empty(num_rows, heads, width)
    columns = feature_tile(128, heads * width)
    rows, slots = 512 // columns, 4
    grid = cdiv(num_rows, rows), cdiv(heads * width, columns)
    args = out, x, rowptr, sources, weight, num_rows
    launch(aggregate_kernel, grid, *args, HEADS=heads, WIDTH=width, ROWS=rows, SLOTS=slots, COLUMNS=columns)
    return out


@kernel()
def find_rows_kernel(
    rows: tl.tensor,
    rowptr: tl.tensor,
    edges: tl.tensor,
    num_rows: tl.int64,
    count: tl.int64,
    SIZE: tl.constexpr,
) -> None:
    """A program writes the `rows` of SIZE of the `count` `edges`."""
    slot = program_items(SIZE)
    tl.store(rows + slot, row_of(rowptr, num_rows, tl.load(edges + slot, slot < count, 0)), slot < count)


def aggregate_grad_x(grad: Tensor, rowptr: Tensor, sources: Tensor, weight: Tensor, num_sources: int) -> Tensor:
    """`aggregate` over the reversed edges. Padding sorts to the front, before the first source's edges."""
    ordered, edges = sources.int().sort(stable=True)  # local ids fit 32 bits, which halves the sort's passes
    every_source = torch.arange(num_sources + 1, dtype=torch.int32, device=grad.device)
    targets = torch.empty_like(edges)
    size = 256
    args = targets, rowptr, edges, len(rowptr) - 1, len(edges)
    launch(find_rows_kernel, (cdiv(len(edges), size),), *args, SIZE=size)
    return aggregate(grad, torch.searchsorted(ordered, every_source), targets, weight.index_select(0, edges))


@kernel("grad", "x")
def grad_weight_kernel(
    out: tl.tensor,
    grad: tl.tensor,
    rowptr: tl.tensor,
    sources: tl.tensor,
    x: tl.tensor,
    num_rows: tl.int64,
    num_edges: tl.int64,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    SIZE: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program owns SIZE edges of one head in `out` [E, HEADS], and reads COLUMNS features at a time."""
    edge = program_items(SIZE)
    head = tl.program_id(1)
    source = tl.load(sources + edge, edge < num_edges, -1).to(tl.int64)
    grad += (row_of(rowptr, num_rows, edge) * HEADS + head)[:, None] * WIDTH
    x += (source * HEADS + head)[:, None] * WIDTH
    total = tl.full([SIZE, COLUMNS], 0, tl.float32)
    for first_column in range(0, WIDTH, COLUMNS):
        column = first_column + tl.arange(0, COLUMNS)[None, :]
        live = (source >= 0)[:, None] & (column < WIDTH)
        total += tl.load(grad + column, live, 0.0) * tl.load(x + column, live, 0.0)
    tl.store(out + edge * HEADS + head, tl.sum(total, 1), edge < num_edges)


def aggregate_grad_weight(grad: Tensor, rowptr: Tensor, sources: Tensor, x: Tensor) -> Tensor:
    num_edges, (_, heads, width) = len(sources), x.shape
    out = x.new_empty(num_edges, heads)
    columns = feature_tile(64, width)
    size = 2048 // columns
    args = out, grad, rowptr, sources, x, len(rowptr) - 1, num_edges
    grid = cdiv(num_edges, size), heads
    launch(grad_weight_kernel, grid, *args, HEADS=heads, WIDTH=width, SIZE=size, COLUMNS=columns)
    return out
