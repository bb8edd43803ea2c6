"""Rows from a cache on the device, and the others straight from pinned host memory."""

import torch
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.launch import cdiv, feature_tile, kernel, launch
from thanos_gnn.kernels.triton_ops.rows import program_items

_WORDS = {4: torch.int32, 2: torch.int16, 1: torch.int8}


@kernel("out", "host", "cache")
def read_rows_kernel(
    out: tl.tensor,
    host: tl.tensor,
    cache: tl.tensor,
    places: tl.tensor,
    ids: tl.tensor,
    count: tl.int64,
    num_rows: tl.int64,
    num_places: tl.int64,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program owns ROWS x COLUMNS of `out` [count, WIDTH]. All three tables are read as integers of one size."""
    at = program_items(ROWS)[:, None]
    row = tl.load(ids + at, at < count, -1)
    live = (row >= 0) & (row < num_rows)
    place = tl.load(places + row, live & (row < num_places), -1).to(tl.int64)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    near = tl.load(cache + place * WIDTH + column, (place >= 0) & (column < WIDTH), 0)
    far = tl.load(host + row * WIDTH + column, live & (place < 0) & (column < WIDTH), 0)
    tl.store(out + at * WIDTH + column, near | far, (at < count) & (column < WIDTH))


def read_rows(host: Tensor, cache: Tensor, places: Tensor, ids: Tensor) -> Tensor:
    count, out = ids.shape[0], cache.new_empty(ids.shape[0], *host.shape[1:])
    if not out.numel():
        return out
    size = min(host.element_size(), 4)
    width = out[0].nbytes // size
    columns = feature_tile(128, width)
    rows = 1024 // columns
    words = [table.view(-1).view(_WORDS[size]) for table in (out, host, cache)]
    grid = cdiv(count, rows), cdiv(width, columns)
    args = *words, places, ids, count, host.shape[0], places.shape[0]
    launch(read_rows_kernel, grid, *args, WIDTH=width, ROWS=rows, COLUMNS=columns)
    return out
