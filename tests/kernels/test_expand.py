"""`expand` against the reference, in every mode and at every size of buffer."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels import laws
from tests.kernels.examples import DEGREES, gammas, varied_rows
from thanos_gnn.kernels import capacity, reference
from thanos_gnn.kernels.check import TOLERANCE, Checker
from thanos_gnn.kernels.torch_ops.expand import expand_with
from thanos_gnn.kernels.types import Adjacency, Counters, Request, Routes

MODES = {"plain": {}, "static": {"static": True}, "disjoint": {"disjoint": True}}
MODES |= {"timed": {"disjoint": True, "timed": True}, "all three": {"static": True, "disjoint": True, "timed": True}}
MODES |= {"excluded": {"excluded_share": 0.3}, "routed": {"routed": True}}
MODES |= {"timed, excluded, routed": MODES["timed"] | {"excluded_share": 0.05, "routed": True}}
MODES |= {"since": MODES["timed"] | {"lookback": 3}, "since, static": MODES["all three"] | {"lookback": 0}}
MODES |= {"since, excluded, routed": MODES["timed, excluded, routed"] | {"lookback": 4}}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
ROWS = len(DEGREES)


@pytest.fixture
def policy(check):
    return check.policy(varied_rows(DEGREES), fresh=range(0, ROWS, 3), dtype=torch.int32)


@pytest.fixture
def expand(check, ops):
    """One call on a policy's rows, with what it leaves in its counters."""

    def expand(policy, seeds, fanouts, gamma=0.2, workspace=None, times=None, **options):
        degrees, ids = policy.indptr.diff(), check.tensor(seeds, torch.int64)
        graph = Adjacency(policy.indptr, policy.indices, int(degrees.max()), degrees, None, times)
        request = Request(ids, options.pop("sizes", (len(seeds),)), fanouts, **options)
        return ops.expand(
            graph, policy.weights, gamma, request, expand.counters, {} if workspace is None else workspace
        )

    expand.counters = Counters(*check.tensor([[0], [0]], torch.int64))
    return expand


def test_any_request_gets_the_batches_of_the_reference(check, policy):
    @settings(max_examples=60)
    @given(
        st.lists(st.lists(st.integers(0, ROWS - 1), max_size=5), min_size=1, max_size=3),
        st.lists(st.sampled_from([3, 1, 2, 9, 0]), min_size=1, max_size=3),
        gammas,
        st.sampled_from(list(MODES.values())),
    )
    def compare(batches, fanouts, gamma, mode):
        assert check.expand_error(policy, [batches], fanouts, gamma, **mode) <= TOLERANCE

    compare()


@every_mode
def test_repeated_seeds_and_empty_batches_over_several_calls(check, policy, mode):
    calls = [[[19, 7, 19, 0], [], [12]], [[3, 3, 3, 3], [], [18]], [[]]]
    assert check.expand_error(policy, calls, [3, 2], 0.2, **mode) <= TOLERANCE


@pytest.mark.parametrize("mode", ["plain", "timed", "excluded", "timed, excluded, routed"])
@pytest.mark.parametrize("fanouts", [[-1, 2], [2, -1], [10**12, 0, 1]])
def test_hops_that_take_every_arm(check, policy, fanouts, mode):
    assert check.expand_error(policy, [[[10, 1, 0, 10], [5]]], fanouts, 0.2, **MODES[mode]) <= TOLERANCE


@every_mode
def test_a_graph_without_edges(check, mode):
    assert check.expand_error(check.policy([[], []]), [[[1, 0, 1]]], [2, 2], 0.2, **mode) == 0


def test_a_batch_far_smaller_than_the_graph(check):
    """Its table then has fewer entries than there are nodes, and keys collide."""
    policy = check.policy([np.zeros(4)] * 3000, fresh=range(3000))
    seeds = np.random.default_rng(0).integers(0, 3000, (2, 40)).tolist()
    assert check.expand_error(policy, [seeds], [2, 3], 0.2) <= TOLERANCE


@pytest.mark.parametrize("mode", ["plain", "timed", "routed"])
def test_buffers_grow_until_the_batch_fits_and_shrink_again(check, policy, monkeypatch, mode):
    monkeypatch.setattr(capacity, "AFFORDABLE", 4)
    monkeypatch.setattr(capacity, "_FIRST_GUESS", 4)
    calls = [[[1], [2]], [[11], [1]], [[0], [0]], [[0], [0]], [[9], [10]]]
    assert check.expand_error(policy, calls, [-1, 3], 0.2, **MODES[mode]) <= TOLERANCE


def test_each_attempt_that_does_not_fit_gets_a_hop_further():
    graph = Adjacency(torch.zeros(1001), torch.zeros(1).expand(10**9), 10**6, torch.zeros(1000))
    request, workspace, tried = Request(torch.zeros(5), (5,), (-1, -1)), {}, []

    def attempt(size):
        tried.append(size)
        return next((total for total in (10**5, 10**7) if total > size), 10**7), size

    assert 10**7 <= capacity.with_capacity(attempt, graph, request, workspace) < 3 * 10**7 and len(tried) == 3
    assert capacity.with_capacity(attempt, graph, request, workspace) == tried[2] and len(tried) == 4
    with pytest.raises(ValueError, match="smaller fan-outs"):
        capacity.with_capacity(attempt, graph, request._replace(fanouts=(10**5, 10**5), static=True), workspace)


@pytest.mark.parametrize("bad", [-1, ROWS, 2**40])
def test_a_bad_seed_in_any_batch_is_named_and_nothing_advances(expand, policy, bad):
    workspace = {}
    with pytest.raises(ValueError, match=f"seeds.*got {bad}"):
        expand(policy, [9, 8, bad], (3,), sizes=(2, 1), workspace=workspace)
    assert [int(counter) for counter in expand.counters] == [0, 0]
    assert expand(policy, [9, 8, 7], (3,), sizes=(2, 1), workspace=workspace)[1].nodes[0] == 7


@pytest.mark.parametrize("left_out", [[], [0, 5, *range(16, 32), 33]], ids=["whole", "excluded"])
@pytest.mark.parametrize("first", [None, 2, 16, 19])
def test_frequencies_over_the_eligible_arms_are_their_own_probabilities(check, expand, left_out, first):
    """The heaviest arms are the excluded ones, which fill a block, and those that share a block with the range."""
    trials, last = 20_000, 42
    eligible = np.setdiff1d(range(first or 0, last + 1), left_out)
    log_weights = np.where(np.arange(60) % 2, 50, 1e30)
    log_weights[eligible] = np.random.default_rng(0).normal(0, 1.5, len(eligible))
    log_weights[eligible[2]] = 9
    times, until, excluded = (check.tensor(ids, torch.int64) for ids in (range(60), [last] * trials, left_out))
    options = {"times": times, "disjoint": True, "until": until, "excluded": excluded if left_out else None}
    options["since"] = None if first is None else torch.full_like(until, first)
    (found,) = expand(check.policy([log_weights]), [0] * trials, (4,), **options)
    arms, expected = found.arms.cpu().numpy(), np.zeros(60)
    expected[eligible] = reference.exp3m_probabilities(log_weights[eligible], 4, 0.2)[0]
    assert expected[eligible[2]] == 1 and (found.degree_over_k == len(eligible) / 4).all()
    np.testing.assert_allclose(found.probs.cpu(), expected[arms], rtol=TOLERANCE)
    laws.assert_rates(np.bincount(arms, minlength=60), trials, expected)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("share", [0.85, 1])
def test_rows_that_lose_most_of_their_arms_or_all(check, share, static):
    policy = check.policy(varied_rows([3, 17, 20, 5, 33], seed=1), fresh=[2])
    assert check.expand_error(policy, [[range(5)]], [3], 0.2, static, excluded_share=share) <= TOLERANCE


ROUTES = {
    "no route draws": (0, [(0, 0, 1), (1, 0, 1)]),
    "no route draws in a hop that takes all": (-1, [(0, 0, 1)]),
    "every arm beside a few": (70, [(0, 2, 70), (1, 70, 70), (2, 1, 70)]),
    "with replacement": (1, [(1, 1, 70)] * 3),
    "the last few of learned rows": (3, [(0, 3, 3), (1, 2, 2)]),
}


@pytest.mark.parametrize(("fanout", "entries"), ROUTES.values(), ids=ROUTES)
def test_routes(check, fanout, entries):
    """Nodes 0 to 2 have these routes. The first type has no nodes, and the last no edges."""
    policy, idle = check.policy(varied_rows([9, 70, 20, 0, 5], seed=1), fresh=[2]), [(0, 0, 1)] * len(entries)
    table, width = check.tensor([[idle, entries, idle]], torch.int64), sum(k for _, k, _ in entries)
    routes = Routes(check.tensor([0, 0, 3, 5], torch.int64), table, (width,))
    assert check.expand_error(policy, [[[0, 4, 1, 2, 0], []]], [fanout], 0.2, routed=routes) <= TOLERANCE


@pytest.mark.parametrize("fanout", [3, -1])
@pytest.mark.parametrize("mode", ["timed, excluded, routed", "since, excluded, routed"])
def test_a_lone_draw_keeps_to_ranges_and_exclusions(check, ops, policy, fanout, mode):
    """As `expand_with` calls it. The second batch excludes negative numbers too."""

    def by_hops(graph, weights, gamma, request, counters, workspace):
        draw = partial(ops.draw, graph.indptr, graph.indices, weights, gamma, stream=counters.stream)
        return expand_with(draw, graph, request, counters)

    check, mode = Checker(SimpleNamespace(expand=by_hops), check.device), MODES[mode]
    assert check.expand_error(policy, [[[3], [13, 7, 12]]], [fanout], 0.2, **mode) <= TOLERANCE


@pytest.mark.parametrize("gamma", [0, 0.2])
@pytest.mark.parametrize("share", [0, 0.1])
def test_a_learned_range_may_start_and_stop_anywhere_in_its_blocks(check, share, gamma):
    """Among them are ranges within one block, and ranges of more blocks than a warp reads at once."""
    policy, seeds = check.policy(varied_rows([40, 77, 300, 2500] * 3, seed=2)), [*range(12)] * 3
    for lookback in (0, 1, 5):
        mode = MODES["timed"] | {"lookback": lookback, "excluded_share": share}
        assert check.expand_error(policy, [[seeds]], [3], gamma, **mode) <= TOLERANCE


@pytest.mark.parametrize("share", [0, 0.4, 1])
@pytest.mark.parametrize("fanouts", [[3, 2], [-1]])
def test_windows_keep_the_last_eligible_arms(check, fanouts, share):
    policy, mode = check.policy(varied_rows(DEGREES), fresh=range(ROWS)), MODES["timed"] | {"routed": True}
    assert check.expand_error(policy, [[[12, 7, 3], [10]]], fanouts, 0.2, excluded_share=share, **mode) <= TOLERANCE


@pytest.mark.parametrize("mode", ["plain", "excluded", "routed"])
def test_fan_outs_in_the_hundreds_beside_learned_rows(check, mode):
    rows = varied_rows([300, 300, 140, 131])
    policy = check.policy(rows, fresh=[0, 2, 3])
    assert check.expand_error(policy, [[[0, 1, 2, 3]]], [130], 0.2, **MODES[mode]) <= TOLERANCE


def test_ids_split_by_type(check):
    hops = st.lists(st.integers(0, 9), min_size=2, max_size=2)

    @given(st.lists(st.integers(0, 3), max_size=5), st.lists(hops, min_size=1, max_size=3))
    def compare(lengths, sizes):
        assert check.split_error(np.cumsum([0, *lengths, 1]).tolist(), sizes) == 0

    compare()
    assert check.split_error([0, 3, 9], [[0, 0]]) == 0
    assert check.split_error([0, 3, 9], [[4000], [5000], [1]]) == 0


@pytest.mark.parametrize("sizes", [[[]], [[0, 0]], [[1]], [[0, 700, 0], [0, 0, 0], [3, 0, 0]], [[1, 0, 2] * 40] * 3])
def test_split_edges(check, sizes):
    assert check.split_edges_error(sizes) == 0
