"""Numba's shared draw guesses a limit for each row's numbers. These rows are where a guess can go wrong."""

import numpy as np
import pytest
import torch

from thanos_gnn.kernels import rng
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.check import TOLERANCE, Checker

CPU = torch.device("cpu")
MODES = {
    "plain": {},
    "static": {"static": True},
    "timed": {"disjoint": True, "timed": True},
    "mostly excluded": {"excluded_share": 0.8},
    "timed, excluded, routed": {"disjoint": True, "timed": True, "excluded_share": 0.05, "routed": True},
}


@pytest.fixture
def check():
    return Checker(get_backend("numba", CPU), CPU)


def graph(check, degrees, dtype=torch.int32):
    return check.policy([np.zeros(degree) for degree in degrees], fresh=range(len(degrees)), dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("k", [1, 2, 5, 16, 17, 100, 3000, -1])
def test_rows_of_every_length_at_any_fanout(check, k, dtype):
    degrees = [*range(36), 99, 100, 101, 513, 3001, 20_000]
    rows = [-1, *range(len(degrees)), 7, -1]
    assert check.draw_error(graph(check, degrees, dtype), rows, k, 0, padded=k > 0, shared=True) <= TOLERANCE


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_expansions(check, mode):
    policy = graph(check, np.random.default_rng(0).integers(0, 150, 60))
    calls = [[[5, 9, 5, 59], [], [0]], [[1, 2]]]
    assert check.expand_error(policy, calls, [7, 1, 2], 0, shared=True, **mode) <= TOLERANCE


def draw_from(check, tickets, k):
    """One row, at state 0 and depth 0."""
    tickets = torch.tensor(tickets)
    hop = check.hop([0], [k], k)._replace(depth=0, tickets=tickets)
    return check.ops.draw(torch.tensor([0, len(tickets)]), tickets, None, 0, hop, torch.tensor([0])).arms.tolist()


@pytest.mark.parametrize("numbers", [slice(300), slice(-300, None)], ids=["all small", "all large"])
def test_a_row_whose_numbers_are_far_from_even(check, numbers):
    ranked = sorted(range(30_000), key=lambda ticket: rng.ticket_number(rng.hop_key(0, 0), ticket))[numbers]
    assert draw_from(check, ranked[::-1], 4) == [296, 297, 298, 299]


def test_tickets_that_repeat_against_the_contract_still_give_distinct_arms(check):
    assert draw_from(check, [7] * 50, 3) == [0, 1, 2]
