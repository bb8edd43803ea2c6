"""Inputs larger than the Triton kernels' tiles and grids, so that rows span several loop trips and programs."""

import numpy as np
import pytest
import torch

from tests import simulator
from tests.kernels.examples import SHAPES, varied_rows
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.check import TOLERANCE, Checker
from thanos_gnn.kernels.types import Adjacency, Counters, Request

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda", 0)


@pytest.fixture
def check():
    return Checker(get_backend("triton", CUDA), CUDA)


@pytest.mark.parametrize(("k", "gamma"), [(3, 0.0), (9, 0.1), (20, 0.4)])
def test_more_arms_and_picks_than_a_tile_holds(check, k, gamma):
    rows = varied_rows([1100] * len(SHAPES) + [k + 1] * 3, seed=k)
    assert check.probabilities_error(rows, k, gamma) <= TOLERANCE
    assert check.draw_error(check.policy(rows, fresh=[len(rows) - 1]), range(len(rows)), k, gamma) <= TOLERANCE


@pytest.mark.parametrize("mode", [{}, {"shared": True}], ids=str)
@pytest.mark.parametrize("k", [1, 5, 16])
def test_rows_of_every_kind_share_a_warp(check, k, mode):
    """Only a hop of many rows gives a program several."""
    random = np.random.default_rng(k)
    policy = check.policy(varied_rows([0, 3, 6, 17, 40, 600, 18] * 4), fresh=range(0, 28, 5))
    assert check.draw_error(policy, random.integers(-1, 28, 1700).tolist(), k, 0.2, padded=k == 5, **mode) <= TOLERANCE


@pytest.mark.parametrize("mode", [{"disjoint": True, "timed": True}, {"excluded_share": 0.03, "routed": True}], ids=str)
def test_rows_with_ranges_and_exclusions_share_a_warp(check, mode):
    random = np.random.default_rng(0)
    policy = check.policy(varied_rows(random.choice([0, 3, 6, 17, 40, 90], 400)), fresh=range(0, 400, 5))
    assert check.expand_error(policy, [[random.integers(0, 400, 1100).tolist()]], [4], 0.2, **mode) <= TOLERANCE


@pytest.mark.parametrize("mode", [{}, {"static": True}, {"disjoint": True}], ids=str)
def test_a_batch_too_small_for_a_direct_table_is_hashed(check, mode):
    policy = check.policy([np.zeros(3)] * 6000, fresh=range(6000))
    neighbours = np.random.default_rng(0).integers(0, 300, 18_000) ** 2 % 6000
    policy = policy._replace(indices=check.tensor(neighbours, torch.int64))
    assert check.expand_error(policy, [[neighbours[:50].tolist()]] * 3, [3, 2], 0.2, **mode) <= TOLERANCE


def test_more_rewards_than_a_tile_holds(check):
    random = np.random.default_rng(0)
    policy = check.policy(varied_rows([1100] * 5), fresh=[1, 4])
    feedback = [(node, [(arm, 2.0, 0.5) for arm in random.permutation(1100)[:70]]) for node in range(5)]
    assert check.update_policy_error(policy, feedback, 1.0) <= TOLERANCE


@pytest.mark.parametrize(("k", "gamma"), [(5, 0.0), (19, 0.2), (-1, 0.2)])
def test_padded_and_repeated_rows(check, k, gamma):
    random = np.random.default_rng(0)
    shapes = [(20, 0), (20, 1), (21, 0.1), (7, 1), (600, 8), (40, 300)]
    policy = check.policy([random.normal(0, spread, degree).round(1) for degree, spread in shapes], fresh=[0])
    assert check.draw_error(policy, [0, 1, 2, 3, 4, 5, -1, 4, 0], k, gamma, padded=k > 0) <= TOLERANCE


def test_more_features_than_a_tile_holds(check):
    random = np.random.default_rng(0)
    x, sources = random.normal(1, 1, (20, 3, 100)), [random.integers(-1, 20, degree) for degree in (9, 0, 30)]
    assert check.reward_error(x.reshape(20, -1), sources, normalized=True) <= TOLERANCE
    for operation in ("aggregate", "aggregate_grad_x", "aggregate_grad_weight"):
        assert check.aggregate_error(operation, x, sources) <= TOLERANCE


@pytest.mark.parametrize("mode", [{}, {"static": True}, {"disjoint": True, "timed": True}], ids=str)
def test_an_expansion_over_several_programs(check, mode):
    random = np.random.default_rng(0)
    policy = check.policy([np.zeros(degree) for degree in random.integers(0, 9, 1500)], fresh=range(1500))
    seeds = random.integers(0, 1500, 270 if mode else 1100).tolist()
    fanouts = [8] if mode.get("static") else [-1, -1]
    assert check.expand_error(policy, [[seeds, [5]]], fanouts, 0.2, **mode) <= TOLERANCE


@pytest.mark.slow
def test_an_expansion_with_more_tiles_than_programs_to_number_them():
    """The reference would take minutes over so many edges, so the Numba back end stands in for it."""
    from thanos_gnn.kernels.triton_ops.scratch import MOST_TALLIES

    nodes, degree = 600, MOST_TALLIES.value // 2
    indptr, generator = degree * torch.arange(nodes + 1), torch.Generator().manual_seed(0)
    indices, seeds = torch.randint(100 * nodes, (nodes * degree,), generator=generator), torch.arange(nodes)
    indptr = torch.cat([indptr, indptr[-1].expand(99 * nodes)])

    def expand(backend, device):
        graph = Adjacency(indptr.to(device), indices.to(device), degree, indptr.diff().to(device))
        request = Request(seeds.to(device), (nodes,), (-1,), False)
        counters = Counters(*torch.zeros(2, 1, dtype=torch.int64, device=device))
        (found,) = get_backend(backend, device).expand(graph, None, 0.2, request, counters, {})
        return found.nodes.cpu(), found.edge_index.cpu()

    torch.testing.assert_close(expand("triton", CUDA), expand("numba", torch.device("cpu")))


def test_more_rows_to_update_than_there_are_programs(check):
    from thanos_gnn.kernels.triton_ops.update import MOST_PROGRAMS

    rows = 9 * MOST_PROGRAMS
    policy = check.policy([np.array([0.0, -1.0])] * rows, fresh=[2, rows - 2])
    feedback = [(row, [(row % 2, 2.0, 0.5)]) for row in range(rows)]
    assert check.update_policy_error(policy, feedback, 1.0, restart=True) <= TOLERANCE


@pytest.mark.simulated
def test_a_uniform_draw_works_in_proportion_to_its_fan_out(check):
    def instructions(k):
        policy = check.policy([np.zeros(k + 9)], fresh=[0])
        with simulator.timing() as launches:
            assert check.draw_error(policy, [0], k, 0.2) <= TOLERANCE
        return sum(launch.instructions for launch in launches)

    assert 0 < instructions(280) < 5 * instructions(70)


@pytest.mark.simulated
def test_a_row_that_learns_during_a_draw_still_gives_its_own_arms(check):
    """As if an update ran on another CUDA stream."""
    policy = check.policy([np.zeros(100), np.zeros(20)], fresh=[1])
    stamps, generation = policy.weights.stamps, int(policy.weights.generation)
    with simulator.after_first_load(stamps, lambda: stamps.fill_(generation)):
        assert check.draw_error(policy, [1], 3, 0.2) <= TOLERANCE
    assert not policy.fresh().any()


@pytest.mark.simulated
def test_a_draw_with_no_capped_arm_does_not_pass_over_the_row(check):
    def instructions(degree):
        policy = check.policy([np.random.default_rng(0).normal(0, 1, degree)])
        with simulator.timing() as launches:
            assert check.draw_error(policy, [0], 3, 0.2) <= TOLERANCE
        return sum(launch.instructions for launch in launches)

    assert 0 < instructions(100_000) < 2 * instructions(100)
