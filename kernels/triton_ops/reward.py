"""The Thanos reward of every drawn edge, without an edges x features tensor."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.launch import cdiv, feature_tile, kernel, launch
from thanos_gnn.kernels.triton_ops.rows import INF, extent, program_items


class RewardInputs(NamedTuple):
    h: tl.tensor
    """[N, WIDTH]."""
    sources: tl.tensor
    edge_weight: tl.tensor
    """None for a weight of 1."""
    normalized: tl.int32


@triton.jit
def _messages(
    inputs: RewardInputs, edge: tl.tensor, live: tl.tensor, column: tl.tensor, WIDTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """z as [ROWS, SLOTS, COLUMNS], 0 for padding, and which edges are real."""
    source = tl.load(inputs.sources + edge, live, -1).to(tl.int64)
    real = source >= 0
    features = tl.load(inputs.h + source * WIDTH + column, real & (column < WIDTH), 0.0)
    if inputs.edge_weight is not None:
        features *= tl.load(inputs.edge_weight + edge, real, 0.0)
    return features, real


@triton.jit
def write_rewards(
    rewards: tl.tensor,
    inputs: RewardInputs,
    rowptr: tl.tensor,
    row: tl.tensor,
    num_rows: tl.tensor,
    WIDTH: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Those of each `row` [ROWS, 1, 1].

    For each COLUMNS features it finds the rows' means, then adds that part of the product to `rewards`.
    """
    ROWS: tl.constexpr = row.shape[0]
    start, degree = extent(rowptr, row, row < num_rows)
    longest = tl.max(degree)
    norm = tl.full([ROWS, 1, 1], 0, tl.float32)
    for first_column in range(0, WIDTH, COLUMNS):
        column = first_column + tl.arange(0, COLUMNS)[None, None, :]
        total = tl.full([ROWS, 1, COLUMNS], 0, tl.float32)
        count = tl.full([ROWS, 1, 1], 0, tl.int32)
        at = 0
        while at < longest:
            slot = at + tl.arange(0, SLOTS)[None, :, None]
            z, real = _messages(inputs, start + slot, slot < degree, column, WIDTH)
            total += tl.sum(z, 1, keep_dims=True)
            count += tl.sum(real.to(tl.int32), 1, keep_dims=True)
            at += SLOTS
        mean = total / tl.maximum(count, 1)
        norm += tl.sum(mean * mean, 2, keep_dims=True)

        at = 0
        while at < longest:
            slot = at + tl.arange(0, SLOTS)[None, :, None]
            z, real = _messages(inputs, start + slot, slot < degree, column, WIDTH)
            reward = tl.sum(z * (2 * mean - z), 2, keep_dims=True)
            if WIDTH > COLUMNS:
                reward += tl.load(rewards + start + slot, real & (first_column > 0), 0.0)
                tl.debug_barrier()  # every warp holds these sums, and all must read before one writes
            if first_column + COLUMNS >= WIDTH:
                # A GPU's max and min drop NaN, and max would turn an overflow to -inf into 0.
                finite = tl.abs(reward) < INF
                reward = tl.maximum(reward, 0.0)
                if inputs.normalized != 0:
                    finite &= norm < INF
                    reward = tl.where(norm > 0, tl.minimum(reward / norm, 1.0), 0.0)
                reward = tl.where(real, tl.where(finite, reward, float("nan")), 0.0)
            tl.store(rewards + start + slot, reward, slot < degree)
            at += SLOTS
        tl.debug_barrier()  # the next features, or the update, read what other threads wrote


@kernel("inputs_h")
def reward_kernel(
    rewards: tl.tensor,
    inputs: RewardInputs,
    rowptr: tl.tensor,
    num_rows: tl.int64,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program owns the `rewards` [E] of ROWS rows."""
    row = program_items(ROWS)[:, None, None]
    write_rewards(rewards, inputs, rowptr, row, num_rows, WIDTH, SLOTS, COLUMNS)


def thanos_reward(h: Tensor, rowptr: Tensor, sources: Tensor, edge_weight: Tensor | None, normalized: bool) -> Tensor:
    num_rows, width = len(rowptr) - 1, h.shape[1]
    if width == 0:
        return h.new_zeros(sources.shape[0])
    rewards = h.new_empty(sources.shape[0])
    columns = feature_tile(256, width)
    rows, slots = 512 // columns, 4
    args = rewards, RewardInputs(h, sources, edge_weight, int(normalized)), rowptr, num_rows
    grid = (cdiv(num_rows, rows),)
    launch(reward_kernel, grid, *args, WIDTH=width, ROWS=rows, SLOTS=slots, COLUMNS=columns)
    return rewards
