"""The weight update (Algorithm 5, line 13): on bare log-weights, and on a policy with its summaries."""

import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels import types
from thanos_gnn.kernels.triton_ops.launch import cdiv, feature_tile, kernel, launch, registers
from thanos_gnn.kernels.triton_ops.reward import RewardInputs, write_rewards
from thanos_gnn.kernels.triton_ops.rows import INF, anywhere, extent, program_items
from thanos_gnn.kernels.triton_ops.summaries import BLOCK, accumulate, first_block, refresh
from thanos_gnn.kernels.types import Clock, Feedback, Messages, Weights

MAX_LOG_WEIGHT = tl.constexpr(types.MAX_LOG_WEIGHT)

MOST_PROGRAMS = 8192
"""Enough to fill any GPU. Each program checks in at one address, so more would only queue there."""


@triton.jit
def _add(log_weights: tl.tensor, step: tl.tensor, live: tl.tensor) -> None:
    """Add a float64 step to the `live` log-weights that are not -inf."""
    log_w = tl.load(log_weights, live, -INF)
    tl.debug_barrier()  # several threads may hold one arm, and all must read it before any writes
    moved = tl.minimum(tl.maximum((log_w + step).to(tl.float32), -MAX_LOG_WEIGHT), MAX_LOG_WEIGHT)
    tl.store(log_weights, moved, log_w > -INF)


@kernel()
def update_weights_kernel(
    log_weights: tl.tensor,
    arms: tl.tensor,
    rewards: tl.tensor,
    probs: tl.tensor,
    capped: tl.tensor,
    count: tl.int64,
    eta: tl.float64,
    SIZE: tl.constexpr,
) -> None:
    """A program owns the log-weights of SIZE of the `count` distinct arms."""
    slot = program_items(SIZE)
    live = slot < count
    reward = tl.load(rewards + slot, live, 0.0)
    prob = tl.load(probs + slot, live, 0.0)
    learns = (prob > 0) & (tl.abs(reward) < INF) & (tl.load(capped + slot, live, 1) == 0)
    _add(log_weights + tl.load(arms + slot, live, 0), reward.to(tl.float64) * eta / prob, learns)


def update_weights(
    log_weights: Tensor, arms: Tensor, rewards: Tensor, probs: Tensor, capped: Tensor, eta: float
) -> None:
    size = 256
    args = log_weights, arms, rewards, probs, capped, len(arms), float(eta)
    launch(update_weights_kernel, (cdiv(len(arms), size),), *args, SIZE=size)


@triton.jit
def _read_feedback(
    feedback: Feedback, slot: tl.tensor, live: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Each slot's arm, its reward / prob, whether that moves the arm, and whether the reward is dropped."""
    arm = tl.load(feedback.arms + slot, live, -1)
    reward = tl.load(feedback.rewards + slot, live, 0.0)
    prob = tl.load(feedback.probs + slot, live, 1.0)
    finite = tl.abs(reward) < INF
    moves = (arm >= 0) & finite & (reward != 0) & (prob < 1)
    return arm, reward.to(tl.float64) / prob, moves, (arm >= 0) & ~finite


@triton.jit
def _clear(log_weights: tl.tensor, summaries: tl.tensor, degree: tl.tensor, SPAN: tl.constexpr) -> None:
    """Give the first `degree` arms of each row the weight 1."""
    longest = tl.max(degree)
    at = 0
    while at < longest:
        arm = at + tl.arange(0, SPAN * BLOCK)[:, None]
        tl.store(log_weights + arm, 0.0, arm < degree)
        block = at // BLOCK + tl.arange(0, SPAN)[:, None]
        size = tl.minimum(degree - block * BLOCK, BLOCK)
        tl.store(summaries + 2 * block, 0.0, size > 0)
        tl.store(summaries + 2 * block + 1, size.to(tl.float32), size > 0)
        at += SPAN * BLOCK


@triton.jit
def _learn(
    weights: Weights,
    generation: tl.tensor,
    indptr: tl.tensor,
    feedback: Feedback,
    node: tl.tensor,
    position: tl.tensor,
    eta: tl.tensor,
    max_step: tl.tensor,
    SLOTS: tl.constexpr,
    SPAN: tl.constexpr,
) -> tl.tensor:
    """Apply the rewards of the rows at `position` in one pass, and return how many were dropped."""
    log_weights, stamps = weights.log_weights, weights.stamps
    first_slot, slots = extent(feedback.rowptr, position, node >= 0)
    start, degree = extent(indptr, node, node >= 0)
    first = first_block(start, node)
    summaries, changed = weights.summaries + 2 * first, node < -1
    fresh = tl.load(stamps + node, node >= 0, 0) != generation
    lost = tl.full([SLOTS, node.shape[0]], 0, tl.int32)
    longest = tl.max(slots)
    at = 0
    while at < longest:
        slot = at + tl.arange(0, SLOTS)[:, None]
        arm, gain, moves, drops = _read_feedback(feedback, first_slot + slot, slot < slots)
        lost += drops.to(tl.int32)
        if anywhere(moves):
            changed |= tl.max(moves.to(tl.int32), 0) > 0
            wakes = fresh & changed
            _clear(log_weights + start, summaries, tl.where(wakes, degree, 0), SPAN)
            tl.debug_barrier()  # the row is cleared, its stamp is read, and earlier slots have left its blocks
            tl.store(stamps + node, generation, wakes)
            fresh &= ~wakes
            _add(log_weights + arm, tl.minimum(gain * eta, tl.full([], max_step, tl.float64)), moves)
            tl.debug_barrier()  # a block may hold several of these arms; each then writes the same summary
            refresh(summaries, log_weights + start, degree, (arm - start).to(tl.int32) // BLOCK, moves)
        at += SLOTS
    if anywhere(changed):
        tl.debug_barrier()  # other threads wrote the summaries
        accumulate(weights, first, tl.where(changed, degree, 0))
    return tl.sum(lost)


@kernel("inputs_h")
def update_policy_kernel(
    weights: Weights,
    indptr: tl.tensor,
    feedback: Feedback,
    dropped: tl.tensor,
    clock: Clock,
    num_rows: tl.int64,
    eta: tl.float64,
    max_step: tl.float64,
    inputs: RewardInputs,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """A program owns the log-weights, summaries, running sums and stamps of ROWS distinct rows at a time.

    It takes SLOTS rewards of each at a time, and clears a fresh row SPAN blocks at a time. The program that
    finishes last ticks the clock, since by then all have read the generation. The clock may be None.
    Given `inputs`, it first writes its rows' rewards, COLUMNS features at a time.
    """
    generation = tl.load(weights.generation)
    first = tl.program_id(0).to(tl.int64) * ROWS
    while first < num_rows:
        position = first + tl.arange(0, ROWS)
        if WIDTH > 0:  # Triton 3.6 cannot compare a record with None if a field of it is None
            row = first + tl.arange(0, ROWS)[:, None, None]
            write_rewards(feedback.rewards, inputs, feedback.rowptr, row, num_rows, WIDTH, 4, COLUMNS)
        node = tl.load(feedback.rows + position, position < num_rows, -1)
        lost = _learn(weights, generation, indptr, feedback, node, position, eta, max_step, SLOTS, SPAN)
        if lost > 0:
            tl.atomic_add(dropped, lost.to(tl.int64), sem="relaxed")
        first += tl.num_programs(0) * ROWS
    if clock is not None:
        tl.debug_barrier()  # every thread has read the generation before the program checks in
        if tl.atomic_add(clock.arrivals, 1, sem="acq_rel") == tl.num_programs(0) - 1:
            tl.store(weights.generation, (tl.atomic_add(clock.updates, 1, sem="relaxed") + 1) // clock.period)
            tl.store(clock.arrivals, 0)


def update_policy(
    indptr: Tensor,
    weights: Weights,
    feedback: Feedback,
    eta: float,
    max_step: float,
    dropped: Tensor,
    clock: Clock | None = None,
    messages: Messages | None = None,
) -> None:
    inputs, width, columns = None, 0, 0
    if messages is not None:
        if width := messages.h.shape[1]:
            inputs = RewardInputs(messages.h, messages.sources, messages.edge_weight, int(messages.normalized))
            columns = feature_tile(64, width)
        else:
            feedback.rewards.zero_()
    num_rows = feedback.rows.shape[0]
    rows = 4
    args = weights, indptr, feedback, dropped, clock, num_rows, float(eta), float(max_step), inputs
    grid = (min(num_rows // rows + 1, MOST_PROGRAMS),)
    budget = {} if messages is None else registers(128)  # or the assembler spills to save a few
    tile = {"WIDTH": width, "COLUMNS": columns, "ROWS": rows, "SLOTS": 8, "SPAN": 4}
    launch(update_policy_kernel, grid, *args, **tile, num_warps=1, **budget)
