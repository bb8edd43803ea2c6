"""Sums of 16-bit values over whole rows of a graph. No atomics, so every sum has a fixed order."""

import torch
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.launch import cdiv, feature_tile, kernel, launch
from thanos_gnn.kernels.triton_ops.rows import extent, program_items

SHARES = 8
"""Programs that take turns along each row, so that a hub does not keep one busy long after the others."""


@kernel("out", "values")
def sum_rows_kernel(
    out: tl.tensor,
    values: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    rows: tl.tensor,
    weight: tl.tensor,
    num_rows: tl.int64,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program owns ROWS x COLUMNS of one share of `out` [shares, R, WIDTH], and adds SLOTS arms a row at a time.

    `values` [N, WIDTH] holds the bits of bfloat16, which are the upper half of a float32's.
    """
    at = program_items(ROWS)[:, None, None]
    row = tl.load(rows + at, at < num_rows, -1)
    start, degree = extent(indptr, row, row >= 0)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    total = tl.full([ROWS, SLOTS, COLUMNS], 0, tl.float32)
    longest = tl.max(degree)
    first = tl.program_id(2) * SLOTS
    while first < longest:
        slot = first + tl.arange(0, SLOTS)[None, :, None]
        source = tl.load(indices + start + slot, slot < degree, 0).to(tl.int64)
        bits = tl.load(values + source * WIDTH + column, (slot < degree) & (column < WIDTH), 0)
        message = (bits.to(tl.int32) << 16).to(tl.float32, bitcast=True)
        if weight is not None:
            message *= tl.load(weight + start + slot, slot < degree, 0.0)
        total += message
        first += tl.num_programs(2) * SLOTS
    place = (tl.program_id(2) * num_rows + at) * WIDTH + column
    tl.store(out + place, tl.sum(total, 1, keep_dims=True), (at < num_rows) & (column < WIDTH))


def sum_rows(values: Tensor, indptr: Tensor, indices: Tensor, rows: Tensor, weight: Tensor | None) -> Tensor:
    num_rows, width = rows.shape[0], values.shape[1]
    out = values.new_empty(SHARES, num_rows, width, dtype=torch.float32)
    columns = feature_tile(64, width)
    tile, slots = 1, 32
    grid = cdiv(num_rows, tile), cdiv(width, columns), SHARES
    args = out, values.view(torch.int16), indptr, indices, rows, weight, num_rows
    launch(sum_rows_kernel, grid, *args, WIDTH=width, ROWS=tile, SLOTS=slots, COLUMNS=columns)
    return out.sum(0)
