"""Exp3.M capping."""

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import arange, offsets, where


def exp3m_probabilities(log_weights: Tensor, indptr: Tensor, k: int, gamma: float) -> Tensor:
    possible = (log_weights > -torch.inf) | (gamma > 0)
    degrees = indptr.diff()
    choosing = (degrees if gamma > 0 else offsets(possible)[indptr].diff()) > k
    arms = where(choosing.repeat_interleave(degrees, output_size=len(log_weights)))
    probs = possible.float()
    probs[arms] = cap(log_weights[arms], degrees[choosing], k, gamma, 1.0)[0].float()
    return probs


def cap(log_weights: Tensor, degrees: Tensor, k: int, gamma: float, cap_from: float) -> tuple[Tensor, Tensor]:
    """For rows of more than k arms: float64 probabilities, and each arm's place among its row's capped arms.

    Places count from the heaviest arm, and are -1 where not capped. A round normalises among the arms not
    yet capped and caps those that reach 1; only rows that capped something go on to the next.
    """
    log_w = log_weights.double().clamp_(min=-1e300)
    arms = arange(log_w)
    probs, places = torch.empty_like(log_w), torch.full_like(arms, -1)
    floor = k * gamma / degrees.double()
    sizes, taken = degrees, torch.zeros_like(degrees)
    while len(arms):
        row = torch.repeat_interleave(sizes, output_size=len(arms))
        top = torch.segment_reduce(log_w, "max", lengths=sizes, unsafe=True)
        weights = (log_w - top.index_select(0, row)).exp_()
        total = torch.segment_reduce(weights, "sum", lengths=sizes, unsafe=True)
        left = (k - taken).double()
        slope = (left - floor * sizes).clamp_(min=0) / total
        p = weights.mul_(slope.index_select(0, row)).add_(floor.minimum(left / sizes).index_select(0, row))
        probs.index_copy_(0, arms, p)

        heavy = where(p >= cap_from)
        if not len(heavy):
            break
        heavy = heavy[log_w[heavy].argsort(descending=True, stable=True)]
        owner, order = row[heavy].sort(stable=True)
        heavy = heavy[order]
        rank = arange(owner) - torch.searchsorted(owner, owner)
        place = taken[owner] + rank
        # Capping an arm that is short of 1 lowers the others, so such arms go one at a time.
        accepted = where(((p[heavy] >= 1) | (rank == 0)) & (place < k - 1))
        heavy = heavy[accepted]
        probs[arms[heavy]], places[arms[heavy]] = 1, place[accepted]

        count = torch.bincount(owner[accepted], minlength=len(sizes))
        rest, again = where((count > 0).index_select(0, row).index_fill_(0, heavy, False)), where(count > 0)
        arms, log_w = arms.index_select(0, rest), log_w.index_select(0, rest)
        sizes, taken, floor = (sizes - count)[again], (taken + count)[again], floor[again]
    return probs.clamp_(max=1), places
