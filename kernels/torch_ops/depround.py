"""DepRound by parallel pairing. Probabilities are int64 fixed point, so that no pairing loses mass."""

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import arange, expand, where
from thanos_gnn.kernels.types import PAIRING_TILE

ONE = 2**52


def depround(probs: Tensor, indptr: Tensor, uniforms: Tensor) -> Tensor:
    chosen = torch.zeros_like(probs, dtype=torch.bool)
    if not len(probs):
        return chosen
    # One entry a group of arms: its first arm, that arm's position in its row, its survivor and their mass.
    first, position = arange(probs), expand(indptr.diff(), len(probs))[1]
    survivor, mass = first.clone(), (probs.double() * ONE).round_().long()
    for level in range(PAIRING_TILE.bit_length() - 1):
        is_right = (position & (1 << level)) != 0
        right, rest = where(is_right), where(~is_right)
        left = right - 1
        swap, full, mass[left] = _pair(mass[left], mass[right], uniforms[first[right]])
        i, j = survivor[left], survivor[right]
        chosen[torch.where(swap, i, j)] = full
        survivor[left] = torch.where(swap, j, i)
        first, position, survivor, mass = (t.index_select(0, rest) for t in (first, position, survivor, mass))

    # The mass carried from tile to tile is the fraction of a running sum, whoever carries it, so all of
    # these pairings can be decided at once. The sum may wrap: only its low bits are used.
    chosen[survivor] = mass == ONE
    mass &= ONE - 1
    tile = arange(mass)
    before = mass.cumsum(0) - mass
    carried = (before - before[tile - position // PAIRING_TILE]) & (ONE - 1)
    swap, full, mass = _pair(carried, mass, uniforms[first])
    opens_row = position == 0
    carrier = survivor[torch.where(swap | opens_row, tile, 0).cummax(0).values]
    chosen[torch.where(swap, carrier.roll(1), survivor)[full]] = True
    chosen[carrier[opens_row.roll(-1) & (mass > ONE // 2)]] = True
    return chosen


def _pair(left: Tensor, right: Tensor, number: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether the right arm survives, whether the other settles at 1, and the survivor's mass."""
    total = left + right
    full = total >= ONE
    swap = torch.where(full, number * (2 * ONE - total) < ONE - right, number * total >= left)
    return swap, full, total - full * ONE
