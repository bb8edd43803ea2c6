"""The eligible arms of rows. An arm's *rank* is its position once the excluded arms are taken out."""

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import arange
from thanos_gnn.kernels.types import Hop


def rank_of(arms: Tensor, excluded: Tensor | None) -> Tensor:
    """For an excluded arm, that of the next one that is not."""
    return arms if excluded is None else arms - torch.searchsorted(excluded, arms)


def arm_at(ranks: Tensor, excluded: Tensor | None) -> Tensor:
    return ranks if excluded is None else ranks + torch.searchsorted(excluded - arange(excluded), ranks, right=True)


def whole(indptr: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Where each row starts and stops. Padding reads indptr[0] twice."""
    return indptr[rows.clamp(min=0)], indptr[rows + 1]


def eligible(indptr: Tensor, hop: Hop) -> tuple[Tensor, Tensor, Tensor]:
    """The rank of each row's first eligible arm, their number, and how many of them the row draws."""
    starts, stops = hop.ranges or whole(indptr, hop.rows)
    if hop.askers is not None:  # as if each batch had a copy of the arms, and those lay end to end
        starts, stops = (ends + hop.askers.batches * indptr[-1] for ends in (starts, stops))
    starts, stops = rank_of(starts, hop.excluded), rank_of(stops, hop.excluded)
    degrees = torch.where(hop.rows >= 0, stops - starts, 0)
    counts = degrees.minimum(hop.rowptr.diff())
    return starts, degrees, counts if hop.fanout == -1 else counts.clamp_(max=hop.fanout)


def eligible_arms(indptr: Tensor, hop: Hop, ranks: Tensor) -> Tensor:
    """The arms that have these ranks, counted as `eligible` counts them."""
    arms = arm_at(ranks, hop.excluded)
    return arms if hop.askers is None else arms % indptr[-1].clamp(min=1)
