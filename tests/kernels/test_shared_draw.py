"""Shared draws on every back end, pick for pick against the reference."""

from itertools import combinations

import numpy as np
import pytest
import torch

from tests.kernels.laws import assert_rates, assert_subsets, to_masks
from thanos_gnn.kernels import rng
from thanos_gnn.kernels.check.compare import TOLERANCE
from thanos_gnn.kernels.torch_ops.rng import hop_key, ticket_number

DEGREES = (0, 1, 2, 3, 4, 7, 8, 9, 16, 17, 33, 64, 65, 300, 2500)
ROWS = [np.zeros(degree) for degree in DEGREES]
EVERY = range(len(ROWS))


@pytest.mark.parametrize(("k", "padded"), [(1, False), (3, False), (3, True), (16, False), (70, False), (-1, False)])
def test_a_hop_takes_the_smallest_numbers(check, k, padded):
    nodes = [*EVERY, -1, 13, 13]
    assert check.draw_error(check.policy(ROWS, EVERY), nodes, k, 0.2, padded, shared=True) <= TOLERANCE


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"static": True},
        {"disjoint": True},
        {"disjoint": True, "timed": True},
        {"excluded_share": 0.3},
        {"routed": True},
        {"disjoint": True, "timed": True, "excluded_share": 0.2, "routed": True},
    ],
    ids=lambda options: "-".join(options) or "plain",
)
def test_all_hops_are_the_references(check, options):
    calls = [[[14, 9, 9, 0], [13, 4]], [[5, 12, 3, 10], [14, 1]], [[11, 6, 7, 8], [2, 13]]]
    assert check.expand_error(check.policy(ROWS, EVERY), calls, (3, 2), 0.2, shared=True, **options) <= TOLERANCE


def test_tensors_get_the_numbers_of_plain_integers():
    tickets = [0, 1, 2**16, 2**31 - 1]
    for state in (0, rng.stream_start(3)):
        found = ticket_number(hop_key(torch.tensor([state]), 2), torch.tensor(tickets))
        assert found.tolist() == [rng.ticket_number(rng.hop_key(state, 2), ticket) for ticket in tickets]


@pytest.mark.parametrize("start", [0, 2**31 - 2**27])
@pytest.mark.parametrize("stride", [1, 2**8, 2**16, 2**16 + 1, 2**24])
def test_regular_tickets_give_every_subset_equally_from_batch_to_batch(start, stride):
    """Each of the two assertions raises a false alarm at most once in a million."""
    keys = hop_key(rng.stream_start(0) + torch.arange(200_000), 0)
    order = ticket_number(keys[:, None], start + stride * torch.arange(6)).argsort(1)
    assert_subsets(to_masks(order[:, :3], 6), dict.fromkeys(combinations(range(6), 3), 1 / 20))
    assert_rates(order[:, 0].bincount(), len(keys), np.full(6, 1 / 6))
