"""Reading the blocks of learned rows.

The policy is only read, because a row may be in several programs at once. So a block that has lost an arm, to
the cap, a hole or the end of the range, is summed again from its log-weights wherever it is read.

`policy` is `Weights` and gamma. `row` is (its first arm, its first block, the arms in its range with holes included,
the block that the range ends within or -1), and arms and blocks are counted from its start. `holes` is None if no arm
is excluded. `last` is the (log-weight, arm) capped last: arms are capped heaviest first and ties in row order, so
that one marks off all the others.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.eligible import hole_bits
from thanos_gnn.kernels.triton_ops.rows import INF, fast_exp, load_flat
from thanos_gnn.kernels.triton_ops.summaries import BLOCK, NO_WEIGHT
from thanos_gnn.kernels.triton_ops.warp import WARP, held_by, next_leader


@triton.jit
def row_held_by(thread: tl.tensor, row: tl.tuple) -> tl.tuple:
    return held_by(thread, row[0]), held_by(thread, row[1]), held_by(thread, row[2]), held_by(thread, row[3])


@triton.jit
def read_arms(
    policy: tl.tuple, row: tl.tuple, holes: tl.tuple, last: tl.tuple, block: tl.tensor, arm: tl.tensor, live: tl.tensor
) -> tl.tensor:
    """The log-weight of number `arm` in each `live` block if that is eligible and not capped, and otherwise -inf."""
    start, _, span, _ = row
    first = block * BLOCK
    there = arm < tl.where(live, span - first, 0)
    if holes is not None:
        there &= (hole_bits(holes, first, BLOCK, live) >> arm) & 1 == 0
    log_w = load_flat(policy[0] + (start + first) + arm, there, -INF)
    return tl.where((log_w < last[0]) | ((log_w == last[0]) & (arm > last[1] - first)), log_w, -INF)


@triton.jit
def read_summaries(policy: tl.tuple, row: tl.tuple, block: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    summary = policy[1] + 2 * (row[1] + block)
    return tl.load(summary, live, NO_WEIGHT), tl.load(summary + 1, live, 0.0)


@triton.jit
def summary_of(log_w: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """That of axis 0. The sum is in fixed point, so that its order, which is the compiler's choice, does not show."""
    top = tl.maximum(tl.max(log_w, 0), NO_WEIGHT)
    return top, tl.sum((fast_exp(log_w - top) * 2.0**26 + 0.5).to(tl.int32), 0) * 2.0**-26


@triton.jit
def read_blocks(policy: tl.tuple, row: tl.tuple, holes: tl.tuple, last: tl.tuple, first: tl.tensor) -> tl.tuple:
    """WARP blocks from `first` of one row. The summary and the number of each one's eligible, uncapped arms."""
    _, _, span, cut = row
    thread = tl.arange(0, WARP)
    block = first + thread
    counts = tl.minimum(tl.maximum(span - block * BLOCK, 0), BLOCK)
    tops, totals = read_summaries(policy, row, block, counts > 0)
    stale = (counts > 0) & ((tops >= last[0]) | (block == cut))
    if holes is not None:
        stale |= hole_bits(holes, block * BLOCK, BLOCK, counts > 0) != 0
    turn = next_leader(thread, stale)
    while turn < WARP:
        log_w = read_arms(policy, row, holes, last, first + turn, thread, thread < BLOCK)
        top, total = summary_of(log_w)
        tops, totals = tl.where(thread == turn, top, tops), tl.where(thread == turn, total, totals)
        counts = tl.where(thread == turn, tl.sum((log_w > -INF).to(tl.int32)), counts)
        turn = next_leader(thread, stale & (thread > turn))
    return tops, totals, counts
