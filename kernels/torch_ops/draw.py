"""Capping and rounding for the rows of one hop. Only rows that have learned have their weights read."""

from collections.abc import Iterator

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.eligible import eligible, eligible_arms
from thanos_gnn.kernels.torch_ops.probabilities import cap
from thanos_gnn.kernels.torch_ops.rng import fold, keys_of, ticket_number, uniform
from thanos_gnn.kernels.torch_ops.rows import arange, expand, offsets, where
from thanos_gnn.kernels.types import CERTAIN, Drawn, Hop, Weights


def draw(indptr: Tensor, indices: Tensor, weights: Weights | None, gamma: float, hop: Hop, stream: Tensor) -> Drawn:
    starts, degrees, counts = eligible(indptr, hop)
    hop_keys, positions = keys_of(hop, stream)

    # A slot holds the arm at its own position, with probability 1, unless its row has to choose.
    row, picks = expand(hop.rowptr.diff(), hop.num_edges)
    real = picks < counts[row]
    probs = torch.ones(hop.num_edges, dtype=torch.float32, device=indptr.device)
    for k, choosing in by_fanout(degrees, counts):
        counters = torch.arange(2 * k, device=indptr.device)  # a stratum takes two random numbers
        slots = hop.rowptr[choosing, None] + counters[:k]
        probs[slots] = (k / degrees[choosing, None].double()).float()
        if hop.tickets is not None and weights is None:
            owner, position = expand(degrees[choosing])
            tickets = hop.tickets.index_select(0, eligible_arms(indptr, hop, starts[choosing][owner] + position))
            numbers = ticket_number(hop_keys[choosing][owner], tickets.long())
            picks[slots] = position[_smallest(numbers, owner, degrees[choosing], k)]
            continue
        numbers = uniform(fold(hop_keys[choosing], positions[choosing])[:, None], counters)
        picks[slots] = _floyd(degrees[choosing], numbers[:, :k])
        if weights is not None and len(at := where(weights.stamps[hop.rows[choosing]] == weights.generation)):
            learned = choosing[at]
            owner, position = expand(degrees[learned])
            log_w = weights.log_weights.index_select(0, eligible_arms(indptr, hop, starts[learned][owner] + position))
            chosen, probs[slots[at]] = _weighted(log_w, owner, degrees[learned], k, gamma, numbers[at])
            picks[slots[at]] = position[chosen]

    arms = torch.where(real, eligible_arms(indptr, hop, starts[row] + picks), -1)
    return Drawn(
        arms=arms,
        sources=torch.where(real, indices[arms].long(), -1) if len(indices) else arms.clone(),
        targets=torch.where(real, row + hop.first_target, -1),
        probs=probs,
        degree_over_k=torch.where(real, (degrees.double() / counts).float()[row], 0),
    )


def by_fanout(degrees: Tensor, counts: Tensor) -> Iterator[tuple[int, Tensor]]:
    """Each number of arms that some rows must choose from more, and those rows."""
    choosing = where((degrees > counts) & (counts > 0))
    for k in counts[choosing].unique().tolist():
        yield k, choosing[counts[choosing] == k]


def _floyd(degrees: Tensor, numbers: Tensor) -> Tensor:
    """[R, k]: `reference.draw_uniform` for every row.

    A slot's first choice is taken if an earlier slot had it as its first choice too, or fell back on it.
    """
    k = numbers.shape[1]
    slots, spare = torch.arange(k, device=degrees.device), degrees[:, None] - k
    firsts = (numbers * (spare + slots + 1)).long()
    ordered, order = firsts.sort(stable=True)
    taken = torch.zeros_like(firsts, dtype=torch.bool).scatter_(1, order[:, 1:], ordered.diff() == 0)
    depends_on = torch.where(firsts >= spare, firsts - spare, slots)
    for _ in range(k.bit_length()):  # each round looks twice as far along the chain
        taken, depends_on = taken | taken.gather(1, depends_on), depends_on.gather(1, depends_on)
    return torch.where(taken, spare + slots, firsts)


def _smallest(numbers: Tensor, row: Tensor, degrees: Tensor, k: int) -> Tensor:
    """[R, k] ascending positions of each row's smallest `numbers`, which are distinct and below 2³²."""
    order = (row << 32 | numbers).argsort()
    return order[offsets(degrees)[:-1, None] + torch.arange(k, device=row.device)].sort().values


def _weighted(
    log_w: Tensor, row: Tensor, degrees: Tensor, k: int, gamma: float, numbers: Tensor
) -> tuple[Tensor, Tensor]:
    """[R, k] positions in `log_w` (the capped arms, then one arm a stratum) and their probabilities."""
    probs, places = cap(log_w, degrees, k, gamma, CERTAIN)
    capped = where(places >= 0)
    num_capped = torch.bincount(row[capped], minlength=len(degrees))
    owner, stratum = expand(k - num_capped, len(degrees) * k - len(capped))
    picks = degrees.new_empty(len(degrees), k)
    picks[row[capped], places[capped]] = capped
    picks[owner, num_capped[owner] + stratum] = _strata(
        probs.index_fill(0, capped, 0), offsets(degrees), owner, stratum, numbers
    )
    return picks, probs[picks].float()


def _strata(probs: Tensor, rowptr: Tensor, row: Tensor, stratum: Tensor, numbers: Tensor) -> Tensor:
    """`reference.draw_strata` for all rows at once: the arm that each (`row`, `stratum`) takes."""
    # One exact running sum serves every row. Rounding up leaves no stratum short of arms.
    one = 2 ** min(52, 62 - len(row).bit_length())
    bounds = offsets((probs * one).ceil_().long())
    low, last_point = bounds[rowptr[row]] + stratum * one, bounds[rowptr[row + 1]] - 1

    def under(point: Tensor) -> Tensor:
        return torch.searchsorted(bounds, point.minimum(last_point), right=True) - 1

    number, coin = numbers[row, 2 * stratum], numbers[row, 2 * stratum + 1]
    arm, straddler = under(low + (number * one).long()), under(low)
    before, after = low - bounds[straddler], bounds[straddler + 1] - low
    redrawn = under(low + after + (coin * (one - after)).long())
    a, b = before.double() / one, after.double() / one
    if_taken = torch.where(arm == straddler, redrawn, arm)
    if_free = torch.where(coin * (1 - a) * (1 - b) < a * b, straddler, arm)

    # Was a stratum's straddler taken by the stratum before? Either both of that one's candidates agree on
    # the answer, or it is the same as that one's own answer: so look back to the last agreement.
    surely, possibly = if_free.roll(1) == straddler, if_taken.roll(1) == straddler
    decided = torch.where((surely == possibly) | (stratum == 0), arange(row), 0).cummax(0).values
    return torch.where((surely & (stratum > 0))[decided], if_taken, if_free)
