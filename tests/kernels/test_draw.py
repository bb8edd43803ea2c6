from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from tests.kernels import laws
from tests.kernels.examples import DEGREES, HUB, SHAPES, WORKED, fanouts, gammas, log_weight_rows, varied_rows
from thanos_gnn.kernels import reference
from thanos_gnn.kernels.check import TOLERANCE
from thanos_gnn.kernels.rng import stream_start
from thanos_gnn.kernels.types import Askers, Hop

STATE = stream_start(0)
TRIALS = 20_000
MILLION = np.repeat(np.log([3, 1, 7, 2], dtype=np.float32), 250_000)


@pytest.fixture
def repeat(check, ops):
    """Draws a policy's first row many times in one hop, and returns [trials, k] arms and probabilities."""

    def repeat(policy, trials, k, gamma=0.0, depth=0, state=STATE):
        hop = check.hop([0] * trials, [k] * trials, k, depth)
        drawn = ops.draw(*policy, gamma, hop, check.tensor([state], torch.int64))
        return drawn.arms.view(trials, k).cpu().numpy(), drawn.probs.view(trials, k).cpu().numpy()

    return repeat


def test_any_rows_get_the_picks_of_the_reference(check):
    @settings(max_examples=100)
    @given(log_weight_rows(), fanouts, gammas)
    def compare(rows, k, gamma):
        nodes = [*range(len(rows)), 1]
        assert check.draw_error(check.policy(rows, fresh=[2]), nodes, k, gamma) <= TOLERANCE

    compare()


@pytest.mark.parametrize(("k", "gamma"), [(1, 0.1), (2, 0.0), (3, 0.4), (4, 1.0), (16, 0.05), (-1, 0.4)])
def test_degrees_around_powers_of_two(check, k, gamma):
    policy = check.policy(varied_rows(DEGREES * 2, seed=abs(k)), fresh=range(len(DEGREES)))
    nodes = np.random.default_rng(0).permutation(2 * len(DEGREES)).tolist()
    assert check.draw_error(policy, nodes, k, gamma) <= TOLERANCE


def test_hubs_of_every_shape(check):
    policy = check.policy(varied_rows([HUB] * len(SHAPES)))
    assert check.draw_error(policy, list(range(len(SHAPES))) * 2, 3, 0.1) <= TOLERANCE


@pytest.mark.parametrize("k", [2, 7, 70])
def test_all_arms_but_one(check, k):
    """Nearly every arm straddles two strata or is capped."""
    policy = check.policy(varied_rows([k + 1] * 5), fresh=[4])
    assert check.draw_error(policy, range(5), k, 0.3) <= TOLERANCE


def test_arms_next_to_certainty(check):
    rows = [np.log([1 - gap, 0.5 + gap, 0.7, 0.8]) for gap in (1e-3, 1e-5, 2e-6, 1e-7, 0)]
    rows += [[40, 40, 40, 0, 0], [0, 14, 14, 14]]
    assert check.draw_error(check.policy(rows), list(range(len(rows))) * 4, 3, 0.0) <= TOLERANCE


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("fresh", [[2], range(5)], ids=["weights", "no weights"])
def test_padding_and_repeated_rows(check, dtype, fresh):
    policy = check.policy(varied_rows([0, 2, 9, 20, 3]), fresh, dtype)
    nodes = [-1, 3, 0, 1, 2, -1, 3, 4, 2, -1]
    assert check.draw_error(policy, nodes, 3, 0.4, padded=True) <= TOLERANCE


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(("rows", "nodes"), [([[0, 1]], []), ([[], [0, 1]], [0, -1]), ([[], []], [1, -1, 0])])
def test_nothing_to_draw(check, rows, nodes, padded):
    assert check.draw_error(check.policy(rows), nodes, 3, 0.4, padded) == 0


@pytest.mark.parametrize(
    ("kind", "k", "narrowed"),
    [("learned", 3, False), ("learned", 40, True), ("uniform", 3, True), ("shared", 3, True), ("uniform", -1, True)],
)
def test_one_call_gives_the_rows_of_many_askers_the_picks_of_their_own_hops(check, ops, kind, k, narrowed):
    """If `narrowed`, the rows have ranges and fan-outs of their own, and each batch its own excluded arms."""
    random, policy = np.random.default_rng(0), check.policy(varied_rows(DEGREES), fresh=[9, 15])
    indptr, num_arms, size = policy.indptr.cpu().numpy(), len(policy.indices), 30
    weights, tickets = (
        policy.weights if kind == "learned" else None,
        check.tickets(policy) if kind == "shared" else None,
    )

    def ids(values):
        return check.tensor(values, torch.int64)

    def picks(rows, slots, stops, excluded, state, askers=None):
        """For each row, the arm, source, probability and degree / k in each of its slots."""
        limits = ((ids(indptr[rows]), ids(stops)), ids(excluded)) if narrowed else (None, None)
        hop = Hop(ids(rows), ids([0, *slots.cumsum()]), int(slots.sum()), k, 2, 0, *limits, tickets, askers)
        drawn = ops.draw(policy.indptr, policy.indices, weights, 0.2, hop, ids([state]))
        wanted = drawn.arms, drawn.sources, drawn.probs, drawn.degree_over_k
        fields = torch.stack([values.double() for values in wanted], 1)
        return [row.tolist() for row in fields.cpu().split(slots.tolist())]

    states, numbers = np.array([STATE, STATE + 1, stream_start(0, 1)]), np.array([0, 1, 5])
    rows = random.integers(0, len(DEGREES), (len(states), size))
    stops = random.integers(indptr[rows], indptr[rows + 1] + 1)
    slots = np.full_like(rows, max(DEGREES) if k == -1 else k)
    if narrowed and k > 0:
        slots = random.integers(0, slots + 1)
    excluded = [np.flatnonzero(random.random(num_arms) < share) for share in (0.3, 0, 0.1)]
    expected = list(map(picks, rows, slots, stops, excluded, states))

    asked = batch, position = np.divmod(random.permutation(rows.size)[:70], size)
    askers = Askers(ids(states[batch]), ids(position), ids(numbers[batch]))
    all_excluded = np.concatenate([number * num_arms + arms for number, arms in zip(numbers, excluded, strict=True)])
    found = picks(rows[asked], slots[asked], stops[asked], all_excluded, 7, askers)
    assert found == [expected[i][j] for i, j in zip(batch, position, strict=True)]


@pytest.mark.parametrize(("log_weights", "k", "gamma", "expected"), WORKED)
def test_frequencies_are_the_probabilities(check, repeat, log_weights, k, gamma, expected):
    arms, probs = repeat(check.policy([log_weights]), TRIALS, k, gamma)
    masks, expected = laws.to_masks(arms, len(expected)), np.array(expected)
    assert (masks.sum(1) == k).all()
    np.testing.assert_allclose(probs, expected[arms], rtol=TOLERANCE)
    np.testing.assert_array_equal(probs == 1, expected[arms] == 1)
    laws.assert_rates(masks.sum(0), TRIALS, expected)


def test_joint_law_is_left_to_right_pairing(check, repeat):
    probs = np.array([0.3, 0.9, 0.5, 0.7, 0.2, 0.8, 0.6])
    masks = laws.to_masks(repeat(check.policy([np.log(probs)]), TRIALS, 4)[0], len(probs))
    laws.assert_subsets(masks, laws.left_to_right_law(probs))
    laws.assert_no_positive_correlation(masks, probs)


@pytest.mark.parametrize(("degree", "k"), [(4, 2), (5, 3)])
def test_a_fresh_row_takes_every_subset_equally_often(check, repeat, degree, k):
    arms, _ = repeat(check.policy([np.arange(degree) * 50], fresh=[0]), TRIALS, k)
    subsets = list(combinations(range(degree), k))
    laws.assert_subsets(laws.to_masks(arms, degree), dict.fromkeys(subsets, 1 / len(subsets)))


@pytest.mark.parametrize("fresh", [[0], []], ids=["fresh", "learned"])
def test_rows_depths_calls_seeds_and_ranks_are_independent(check, repeat, fresh):
    policy, rates = check.policy([[0, 0, 0]], fresh), np.full(3, 1 / 3)

    def picks(**key):
        return repeat(policy, TRIALS, 1, **key)[0][:, 0]

    first = picks()
    laws.assert_independent(first[::2], first[1::2], rates)
    for key in (
        {"depth": 1},
        {"state": STATE + 1},
        {"state": stream_start(1)},
        {"state": stream_start(0, 1)},
    ):
        other = picks(**key)
        laws.assert_independent(first, other, rates)
        laws.assert_independent(first[1:], other[:-1], rates)


def test_a_fresh_row_of_a_million_arms_is_reached_everywhere(check, repeat):
    arms = repeat(check.policy([np.zeros(10**6)], fresh=[0]), TRIALS, 1)[0][:, 0]
    for region in (arms // 125_000, arms % 8):
        laws.assert_rates(np.bincount(region, minlength=8), TRIALS, np.full(8, 1 / 8))


def test_a_learned_row_of_a_million_arms_gets_the_picks_of_the_reference(check):
    assert check.draw_error(check.policy([MILLION]), [0] * 3, 3, 0.1) <= TOLERANCE


def test_a_learned_row_of_a_million_arms_is_reached_everywhere(check, repeat):
    """Each pick lies in its stratum, which a float32 running sum would miss by thousands of arms."""
    k = 500
    arms, _ = repeat(check.policy([MILLION]), 4, k, 0.1)
    within = reference.exp3m_probabilities(MILLION, k, 0.1)[0].cumsum()[arms] - np.arange(k)
    assert within.min() > -1e-3 and within.max() < 1 + 2e-3
    for region in ((within.clip(0, 0.999) * 8).astype(int), arms % 8):
        laws.assert_rates(np.bincount(region.ravel(), minlength=8), arms.size, np.full(8, 1 / 8))


def test_a_uniform_draw_of_a_million_arms_ends(check, repeat):
    """Comparing every pair of picks would take 5e11 steps."""
    (arms,), probs = repeat(check.policy([np.zeros(1_250_000)], fresh=[0]), 1, 10**6)
    assert len(np.unique(arms)) == 10**6 and (probs == np.float32(0.8)).all()


@pytest.mark.parametrize("state", [-1, -(2**63), 2**63 - 1])
def test_any_int64_is_a_random_state(check, state):
    assert check.uniforms_error(state, 5) == 0
