"""Reading the blocks of learned rows.

The policy is only read, because a row may be in several programs at once. So a block that has lost an arm, to
the cap, an exclusion or an end of the range, is summed again from its log-weights wherever it is read.

Arms and blocks are counted from `Row.start`. `excluded` is None if the request excludes nothing.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.eligible import Excluded, excluded_bits
from thanos_gnn.kernels.triton_ops.rows import INF, fast_exp, load_flat
from thanos_gnn.kernels.triton_ops.summaries import BLOCK, NO_WEIGHT
from thanos_gnn.kernels.triton_ops.warp import WARP, held_by, next_leader
from thanos_gnn.kernels.types import Weights


class Row(NamedTuple):
    start: tl.tensor
    """The first arm of the block that its range begins in."""
    first_block: tl.tensor
    span: tl.tensor
    """The arms from there to the end of its range, early and excluded ones too."""
    cut: tl.tensor
    """The block that the range ends within, or -1 if the row ends there too."""
    early: tl.tensor
    """The arms before the range in its first block."""


class LastCapped(NamedTuple):
    """Arms are capped heaviest first and ties in row order, so the last one marks off all the others."""

    log_weight: tl.tensor
    arm: tl.tensor


@triton.jit
def row_held_by(thread: tl.tensor, row: Row) -> Row:
    start, first_block = held_by(thread, row.start), held_by(thread, row.first_block)
    return Row(start, first_block, held_by(thread, row.span), held_by(thread, row.cut), held_by(thread, row.early))


@triton.jit
def read_arms(
    weights: Weights, row: Row, excluded: Excluded, last: LastCapped, block: tl.tensor, arm: tl.tensor, live: tl.tensor
) -> tl.tensor:
    """The log-weight of number `arm` in each `live` block if that is eligible and not capped, and otherwise -inf."""
    first = block * BLOCK
    there = (arm >= row.early - first) & (arm < tl.where(live, row.span - first, 0))
    if excluded is not None:
        there &= (excluded_bits(excluded, first, BLOCK, live) >> arm) & 1 == 0
    log_w = load_flat(weights.log_weights + (row.start + first) + arm, there, -INF)
    return tl.where((log_w < last.log_weight) | ((log_w == last.log_weight) & (arm > last.arm - first)), log_w, -INF)


@triton.jit
def read_summaries(weights: Weights, row: Row, block: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    summary = weights.summaries + 2 * (row.first_block + block)
    return tl.load(summary, live, NO_WEIGHT), tl.load(summary + 1, live, 0.0)


@triton.jit
def summary_of(log_w: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """That of axis 0. The sum is in fixed point, so that its order, which is the compiler's choice, does not show."""
    top = tl.maximum(tl.max(log_w, 0), NO_WEIGHT)
    return top, tl.sum((fast_exp(log_w - top) * 2.0**26 + 0.5).to(tl.int32), 0) * 2.0**-26


@triton.jit
def read_blocks(weights: Weights, row: Row, excluded: Excluded, last: LastCapped, first: tl.tensor) -> tl.tuple:
    """WARP blocks from `first` of one row. The summary and the number of each one's eligible, uncapped arms."""
    thread = tl.arange(0, WARP)
    block = first + thread
    counts = tl.minimum(tl.maximum(row.span - block * BLOCK, 0), BLOCK)
    tops, totals = read_summaries(weights, row, block, counts > 0)
    stale = (counts > 0) & ((tops >= last.log_weight) | (block == row.cut) | (block * BLOCK < row.early))
    if excluded is not None:
        stale |= excluded_bits(excluded, block * BLOCK, BLOCK, counts > 0) != 0
    turn = next_leader(thread, stale)
    while turn < WARP:
        log_w = read_arms(weights, row, excluded, last, first + turn, thread, thread < BLOCK)
        top, total = summary_of(log_w)
        tops, totals = tl.where(thread == turn, top, tops), tl.where(thread == turn, total, totals)
        counts = tl.where(thread == turn, tl.sum((log_w > -INF).to(tl.int32)), counts)
        turn = next_leader(thread, stale & (thread > turn))
    return tops, totals, counts
