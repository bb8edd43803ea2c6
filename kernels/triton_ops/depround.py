"""DepRound (Algorithm 4) by parallel pairing."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.launch import cdiv, kernel, launch
from thanos_gnn.kernels.triton_ops.rows import extent, program_items
from thanos_gnn.kernels.types import PAIRING_TILE

TILE = tl.constexpr(PAIRING_TILE)
ROUNDS = tl.constexpr(PAIRING_TILE.bit_length() - 1)


@triton.jit
def _pair(
    chosen: tl.tensor,
    i: tl.tensor,
    p_i: tl.tensor,
    j: tl.tensor,
    p_j: tl.tensor,
    number: tl.tensor,
    meet: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Lines 4 and 5: settle one of two arms and return the other. Unless they `meet`, i goes on."""
    total = p_i + p_j
    full = total >= 1
    shortfall = (1 - p_i) + (1 - p_j)  # 2 - total could round up, and lose an arm of probability 1
    j_survives = meet & tl.where(full, number * shortfall < 1 - p_j, number * total >= p_i)
    tl.store(chosen + tl.where(j_survives, i, j), full, meet)
    return tl.where(j_survives, j, i), tl.where(meet, tl.where(full, total - 1, total), p_i)


@triton.jit
def _tournament(
    chosen: tl.tensor, probs: tl.tensor, uniforms: tl.tensor, degree: tl.tensor, at: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Settle all but one of each row's TILE arms from `at`; return that one and its probability."""
    arm = tl.broadcast_to(at + tl.arange(0, TILE)[None, :], [degree.shape[0], TILE])
    p = tl.load(probs + arm, arm < degree, 0.0).to(tl.float64)
    for level in tl.static_range(ROUNDS):
        i, j = tl.split(tl.reshape(arm, [arm.shape[0], arm.shape[1] // 2, 2]))
        p_i, p_j = tl.split(tl.reshape(p, [p.shape[0], p.shape[1] // 2, 2]))
        middle = j & -(2**level)  # the right group's first arm
        number = tl.load(uniforms + middle, middle < degree, 0.0)
        arm, p = _pair(chosen, i, p_i, j, p_j, number, middle < degree)
    return arm, p


@kernel()
def depround_kernel(
    chosen: tl.tensor,
    probs: tl.tensor,
    indptr: tl.tensor,
    uniforms: tl.tensor,
    num_rows: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """A program owns ROWS rows of `chosen` [E]. Each arm is written once, when it is settled."""
    row = program_items(ROWS)[:, None]
    start, degree = extent(indptr, row, row < num_rows)
    chosen, probs, uniforms = chosen + start, probs + start, uniforms + start
    carried = tl.full([ROWS, 1], 0, tl.int32)
    p_carried = tl.full([ROWS, 1], 0, tl.float64)
    longest = tl.max(degree)
    at = 0
    while at < longest:
        arm, p = _tournament(chosen, probs, uniforms, degree, at)
        if at == 0:
            carried, p_carried = arm, p
        else:
            number = tl.load(uniforms + at, at < degree, 0.0)
            carried, p_carried = _pair(chosen, carried, p_carried, arm, p, number, at < degree)
        at += TILE
    tl.store(chosen + carried, p_carried > 0.5, degree > 0)


def depround(probs: Tensor, indptr: Tensor, uniforms: Tensor) -> Tensor:
    chosen = torch.empty_like(probs, dtype=torch.bool)
    num_rows = len(indptr) - 1
    rows = 4
    args = chosen, probs, indptr, uniforms, num_rows
    launch(depround_kernel, (cdiv(num_rows, rows),), *args, ROWS=rows, num_warps=1)
    return chosen
