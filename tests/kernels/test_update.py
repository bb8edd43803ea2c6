import numpy as np
import pytest
import torch

from tests.kernels.examples import DEGREES, HUB, varied_rows
from thanos_gnn.kernels.check import TOLERANCE
from thanos_gnn.kernels.types import MAX_LOG_WEIGHT


@pytest.mark.parametrize("size", [0, 1, 3000])
def test_update_weights(check, size):
    random = np.random.default_rng(0)
    log_weights, arms = random.normal(size=4000), random.permutation(4000)[:size]
    rewards, probs, capped = (
        random.normal(size=size),
        random.uniform(0.01, 1, size),
        random.random(size) < 0.3,
    )
    assert check.update_weights_error(log_weights, arms, rewards, probs, capped, 0.3) <= TOLERANCE


def test_update_weights_never_poisons_a_weight(check):
    log_weights = [1, 2, 3, 4, -np.inf, 5, 6, MAX_LOG_WEIGHT]
    rewards = [np.nan, np.inf, -np.inf, 1, 3e38, 3e38, -3e38, 1e30]
    probs = [0.5, 0.5, 0.5, 0, 1e-9, 1e-9, 1e-9, 0.5]
    assert check.update_weights_error(log_weights, range(8), rewards, probs, [False] * 8, 2.0) <= TOLERANCE


@pytest.mark.parametrize("degrees", [[], [0, 0], [*DEGREES, HUB, 1]], ids=["no rows", "no arms", "varied"])
def test_summarize(check, degrees):
    assert check.summarize_error(varied_rows(degrees)) <= TOLERANCE


@pytest.mark.parametrize(("k", "max_step"), [(3, np.inf), (40, 1.0)])
def test_update_policy_twice(check, k, max_step):
    random, degrees = np.random.default_rng(0), [*DEGREES, HUB, HUB]
    policy = check.policy(varied_rows(degrees), fresh=range(0, len(degrees), 2))
    for _ in range(2):
        feedback = [
            (node, [(arm, random.choice([0, -1.5, 0.3, 4]), random.choice([0.01, 0.6, 1])) for arm in arms])
            for node in random.permutation(len(degrees)).tolist()
            for arms in [random.permutation(degrees[node])[:k].tolist()]
        ]
        assert check.update_policy_error(policy, feedback, 0.5, max_step) <= TOLERANCE


def test_only_a_reward_that_moves_an_arm_wakes_a_fresh_row(check):
    policy = check.policy([np.full(40, 9.0)] * 5, fresh=range(5))
    triples = [[(1, 0, 0.5)], [(1, 2, 1)], [(1, np.nan, 0.5)], [(-1, 2, 1)], [(0, 0, 0.5), (20, 2, 0.5)]]
    assert check.update_policy_error(policy, list(enumerate(triples)), 1.0) <= TOLERANCE
    assert policy.fresh().tolist() == [True, True, True, True, False]
    assert policy.rows()[4].tolist() == [0] * 20 + [4] + [0] * 19


def test_rewards_that_are_not_finite_are_dropped_and_counted(check):
    feedback = [
        (1, [(0, np.nan, 0.5), (1, np.inf, 1), (2, 1, 0.5), (3, -np.inf, 0.5), (-1, np.nan, 1)]),
        (-1, [(0, np.nan, 0.5), (1, 5, 0.5)]),
        (0, [(0, 3e38, 1e-9), (1, -3e38, 1e-9)]),
    ]
    policy = check.policy([[0, 1, 2], [3, 4, 5, 6]])
    assert check.update_policy_error(policy, feedback, 2.0) <= TOLERANCE
    assert policy.rows()[1].tolist() == [3, 4, 9, 6]


def test_a_summary_survives_the_fall_of_its_heaviest_arm(check):
    policy = check.policy([[0, 500, 1, 2]])
    assert check.update_policy_error(policy, [(0, [(1, -500, 0.5)])], 1.0) <= TOLERANCE


def test_a_restart_forgets_every_row(check):
    policy, nodes = check.policy([np.arange(40) * 30.0] * 2), [0, 1] * 5
    policy.weights.generation.add_(1)
    assert check.update_policy_error(policy, [(1, [(17, 1, 0.25)])], 1.0) <= TOLERANCE
    assert policy.fresh().tolist() == [True, False]
    assert policy.rows()[1].tolist() == [0] * 17 + [4] + [0] * 22
    assert check.draw_error(policy, nodes, 3, 0.2) <= TOLERANCE


def test_a_policy_learns_from_its_own_draws(check, ops):
    policy, nodes = check.policy([np.zeros(50)] * 3, fresh=range(3)), range(3)
    for call in range(4):
        stream = check.tensor([call], torch.int64)
        drawn = ops.draw(*policy, 0.3, check.hop(nodes, [3] * 3, 3), stream)
        triples = [(arm % 50, 1 + arm % 3, p) for arm, p in zip(*(drawn[i].tolist() for i in (0, 3)), strict=True)]
        feedback = [(node, triples[3 * node : 3 * node + 3]) for node in nodes]
        assert check.update_policy_error(policy, feedback, 0.1) <= TOLERANCE
    assert check.draw_error(policy, nodes, 3, 0.3) <= TOLERANCE


@pytest.mark.parametrize("feedback", [[], [(0, [])]])
def test_no_feedback(check, feedback):
    assert check.update_policy_error(check.policy([[0.0]]), feedback, 1.0) == 0


@pytest.mark.parametrize(("width", "weighted", "normalized"), [(0, False, True), (7, False, False), (200, True, True)])
def test_an_update_from_messages_is_the_update_from_their_rewards(check, width, weighted, normalized):
    policy = check.policy(varied_rows(DEGREES), fresh=range(0, len(DEGREES), 3))
    assert check.update_from_messages_error(policy, width, weighted, normalized) <= TOLERANCE


def test_a_padded_arm_moves_nothing_whatever_its_probability(check):
    policy = check.policy(varied_rows([20, 20]))
    assert check.update_policy_error(policy, [(0, [(-1, 1.0, 0.5), (3, 1.0, 0.5)])], 0.5) <= TOLERANCE
