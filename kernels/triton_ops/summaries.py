"""Block summaries: the largest log-weight of BLOCK arms, and their sum relative to it."""

import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels import backend
from thanos_gnn.kernels.backend import Weights
from thanos_gnn.kernels.triton_ops.launch import kernel, launch
from thanos_gnn.kernels.triton_ops.rows import INF, extent, fast_exp, load_flat, own_items

BLOCK = tl.constexpr(backend.BLOCK)


@triton.jit
def row_summaries(summaries: tl.tensor, start: tl.tensor, node: tl.tensor) -> tl.tensor:
    """Where the summaries of a node's row begin."""
    return summaries + 2 * (start // BLOCK + node)


@triton.jit
def refresh(summaries: tl.tensor, log_weights: tl.tensor, degree: tl.tensor, block: tl.tensor, live: tl.tensor) -> None:
    """Rebuild the `live` [n, ROWS] blocks. The first three arguments hold one value a row."""
    lane = tl.arange(0, BLOCK)[:, None, None]
    log_w = load_flat(log_weights + block * BLOCK + lane, lane < tl.where(live, degree - block * BLOCK, 0), -INF)
    top = tl.max(log_w, 0)
    tl.store(summaries + 2 * block, top, live)
    tl.store(summaries + 2 * block + 1, tl.sum(tl.where(log_w > -INF, fast_exp(log_w - top), 0.0), 0), live)


@kernel()
def summarize_kernel(
    summaries: tl.tensor,
    log_weights: tl.tensor,
    indptr: tl.tensor,
    num_rows: tl.int64,
    ROWS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """A program owns the summaries of ROWS rows, and builds SPAN of each at a time."""
    node = own_items(ROWS)
    start, degree = extent(indptr, node, node < num_rows)
    summaries = row_summaries(summaries, start, node)
    longest = tl.max(degree)
    at = 0
    while at * BLOCK < longest:
        block = at + tl.arange(0, SPAN)[:, None]
        refresh(summaries, log_weights + start, degree, block, block * BLOCK < degree)
        at += SPAN


def summarize(indptr: Tensor, weights: Weights) -> None:
    num_rows = len(indptr) - 1
    rows, span = 4, 8
    args = weights.summaries, weights.log_weights, indptr, num_rows
    launch(summarize_kernel, (triton.cdiv(num_rows, rows),), *args, ROWS=rows, SPAN=span, num_warps=1)
