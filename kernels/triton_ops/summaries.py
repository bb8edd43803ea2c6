"""What a draw reads in place of a row's weights: its blocks' summaries, and their running sums."""

import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels import types
from thanos_gnn.kernels.triton_ops.launch import cdiv, kernel, launch
from thanos_gnn.kernels.triton_ops.rows import INF, anywhere, extent, fast_exp, load_flat, program_items, store_flat
from thanos_gnn.kernels.triton_ops.warp import WARP
from thanos_gnn.kernels.types import Weights

BLOCK = tl.constexpr(types.BLOCK)

NO_WEIGHT = tl.constexpr(-3e38)
"""Stands in for -inf, whose difference from itself is NaN."""

SHORT = tl.constexpr(64)
"""The most blocks of a row that shares a warp while its running sums are rebuilt."""


@triton.jit
def first_block(start: tl.tensor, node: tl.tensor) -> tl.tensor:
    """Where the summaries and running sums of a node's row begin."""
    return (start.to(tl.uint64) // BLOCK).to(tl.int64) + node


@triton.jit
def refresh(summaries: tl.tensor, log_weights: tl.tensor, degree: tl.tensor, block: tl.tensor, live: tl.tensor) -> None:
    """Rebuild the summaries of the `live` [n, ROWS] blocks. The first three arguments hold one value a row.

    Four threads read each block, so that a load touches few cache lines and a sum passes between few threads.
    """
    arm = 4 * tl.arange(0, BLOCK // 4)[:, None, None, None] + tl.arange(0, 4)
    size = tl.where(live, degree - block * BLOCK, 0)
    log_w = load_flat((log_weights + block * BLOCK)[:, :, None] + arm, arm < size[:, :, None], -INF)
    top = tl.max(tl.max(log_w, 0), 2)
    total = tl.sum(tl.sum(fast_exp(log_w - tl.maximum(top, NO_WEIGHT)[:, :, None]), 0), 2)
    tl.store(summaries + 2 * block, top, live)
    tl.store(summaries + 2 * block + 1, total, live)


@triton.jit
def _accumulate(
    weights: Weights, first: tl.tensor, blocks: tl.tensor, THREADS: tl.constexpr, RUN: tl.constexpr
) -> None:
    """Each of a row's THREADS takes RUN blocks at a time, so most of the running sum stays within a thread."""
    summaries, running_sums = weights.summaries + 2 * first, weights.running_sums + first
    run = (tl.arange(0, RUN)[:, None] + RUN * tl.arange(0, THREADS))[:, :, None]
    longest, top = tl.max(blocks), tl.full(first.shape, NO_WEIGHT, tl.float32)
    at = 0
    while at < longest:
        tops = load_flat(summaries + 2 * at + 2 * run, run < blocks - at, -INF)
        top = tl.maximum(top, tl.max(tl.max(tops, 0), 0))
        at += THREADS * RUN
    tl.store(running_sums, top.to(tl.float64), blocks > 0)

    passed = tl.full(first.shape, 0, tl.float64)
    at = 0
    while at + 1 < longest:
        inner = run < blocks - 1 - at
        scales = fast_exp(load_flat(summaries + 2 * at + 2 * run, inner, -INF) - top)
        masses = (scales * load_flat(summaries + 2 * at + (2 * run + 1), inner, 0.0)).to(tl.float64)
        totals = tl.sum(masses, 0)
        ends = passed + tl.cumsum(totals, 0)
        store_flat(running_sums + at + (run + 1), (ends - totals) + tl.cumsum(masses, 0), inner)
        at += THREADS * RUN
        if at + 1 < longest:
            passed += tl.sum(totals, 0)


@triton.jit
def accumulate(weights: Weights, first: tl.tensor, degree: tl.tensor) -> None:
    """Rebuild the running sums of the [ROWS] rows whose `degree` is not 0.

    Short rows share the warp. Each longer one then has all of it, so that a hub takes few turns.
    """
    blocks, row = tl.cdiv(degree, BLOCK), tl.arange(0, degree.shape[0])
    threads: tl.constexpr = WARP // degree.shape[0]
    waiting = blocks > SHORT
    _accumulate(weights, first, tl.where(waiting, 0, blocks), threads, 4)
    while anywhere(waiting):
        chosen = row == tl.max(tl.where(waiting, row, 0))
        its_first = tl.sum(tl.where(chosen, first, 0), 0, keep_dims=True)
        _accumulate(weights, its_first, tl.sum(tl.where(chosen, blocks, 0), 0, keep_dims=True), WARP, 8)
        waiting &= ~chosen


@kernel()
def summarize_kernel(
    weights: Weights, indptr: tl.tensor, num_rows: tl.int64, ROWS: tl.constexpr, BLOCKS: tl.constexpr
) -> None:
    """A program owns the summaries and running sums of ROWS rows, and reads BLOCKS of each at a time."""
    node = program_items(ROWS)
    start, degree = extent(indptr, node, node < num_rows)
    first = first_block(start, node)
    longest = tl.max(degree)
    at = 0
    while at * BLOCK < longest:
        block = at + tl.arange(0, BLOCKS)[:, None]
        refresh(weights.summaries + 2 * first, weights.log_weights + start, degree, block, block * BLOCK < degree)
        at += BLOCKS
    tl.debug_barrier()  # other threads wrote the summaries
    accumulate(weights, first, degree)


def summarize(indptr: Tensor, weights: Weights) -> None:
    num_rows, rows = len(indptr) - 1, 4
    launch(summarize_kernel, (cdiv(num_rows, rows),), weights, indptr, num_rows, ROWS=rows, BLOCKS=8, num_warps=1)
