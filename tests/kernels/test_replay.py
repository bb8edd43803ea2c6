"""The Triton back end's own CUDA graphs."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.graphs import random_edges
from tests.sampler.kinds import build, same
from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.check import Checker, check_kernels
from thanos_gnn.kernels.types import Adjacency, Counters, Request
from thanos_gnn.sampler import Graph

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")]
GRAPH, CUDA = Graph.from_edge_index(random_edges(), 60), torch.device("cuda", 0)


@pytest.fixture
def cuda(monkeypatch):
    """The graphs that are alive, and the number of replays."""
    seen, replay = SimpleNamespace(replays=0, graphs=weakref.WeakSet()), torch.cuda.CUDAGraph.replay

    def counted(graph):
        seen.replays += 1
        seen.graphs.add(graph)
        replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", counted)
    return seen


def pair(**options):
    """Samplers on Triton and on torch, which records nothing."""
    return (build("thanos", GRAPH.to(CUDA), backend=backend, **options) for backend in ("triton", "torch"))


def same_picks(first, second):
    return torch.equal(first.edge_ids, second.edge_ids) and torch.equal(first.edge_index, second.edge_index)


@pytest.mark.parametrize("static", [False, True])
def test_replays_follow_the_seeds_the_stream_the_policy_and_restarts(cuda, static):
    ours, twin = pair(eta=0.5, restart_every=3)
    held = []
    for step in range(5):
        held.append([sampler.sample([step, 0, 9], static) for sampler in (ours, twin)])
        for sampler, batch in zip((ours, twin), held[-1], strict=True):
            sampler.update_rewards(batch, torch.ones_like(batch.probs))
    assert (len(cuda.graphs), cuda.replays) == (1, 4)
    assert all(same_picks(*batches) for batches in held)


def test_a_change_of_shape_fan_out_state_or_stream_is_noticed(cuda):
    ours, twin = pair()
    state = twin.state_dict()

    def agree(*sizes):
        seeds = [range(size) for size in sizes]
        return all(all(map(same_picks, ours.sample_many(seeds), twin.sample_many(seeds))) for _ in range(2))

    assert agree(3, 1) and agree(1, 2) and len(cuda.graphs) == 2
    ours.fanouts[0] = twin.fanouts[0] = 1
    assert agree(1, 2) and len(cuda.graphs) == 3
    ours.load_state_dict(state), twin.load_state_dict(state)
    assert agree(1, 2) and len(cuda.graphs) == 3
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert agree(1, 2) and len(cuda.graphs) == 4
        assert agree(5) and len(cuda.graphs) == 4  # the oldest has gone


def test_batches_of_nearly_the_same_size_share_a_graph(cuda):
    """As those of links do, whose number of distinct seeds varies."""
    ours, twin = pair()
    for sizes in ((40, 33), (37, 2), (0, 39), (0, 39), (33, 40)):
        seeds = [range(size, 0, -1) for size in sizes]
        assert all(map(same_picks, ours.sample_many(seeds), twin.sample_many(seeds)))
    assert (len(cuda.graphs), cuda.replays) == (1, 4)


def test_replays_follow_the_times_and_any_number_of_excluded_arms(cuda):
    check = Checker(get_backend("torch", CUDA), CUDA)
    policy = check.policy([np.zeros(9)] * 2)
    graph = Adjacency(policy.indptr, policy.indices, 9, policy.indptr.diff(), None, torch.arange(18).cuda() % 9)
    drawn = {}
    for name in ("torch", "triton"):
        ops, counters, workspace = get_backend(name, CUDA), Counters(*torch.zeros(2, 1).long().cuda()), {}
        for until, excluded in (([8, 3], [0, 1, 2]), ([2, 8], [1, 9, 10, 17]), ([4, 4], [3, 4, 12])):
            seeds, *limits = (check.tensor(values, torch.int64) for values in ([0, 1], until, excluded))
            request = Request(seeds, (2,), (4,), False, True, *limits, since=limits[0] - len(excluded))
            (found,) = ops.expand(graph, None, 0.2, request, counters, workspace)
            drawn.setdefault(name, []).append(found.arms.tolist())
    assert drawn["triton"] == drawn["torch"] and (len(cuda.graphs), cuda.replays) == (1, 2)


def test_within_the_callers_capture_it_launches_plainly_into_memory_of_its_own(cuda):
    ours, twin = pair()
    seeds, graph, stream = torch.tensor([0]).cuda(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(2):
            assert same_picks(ours.sample(seeds, static=True), twin.sample(seeds, static=True))
    with torch.cuda.graph(graph, stream=stream):
        captured = ours.sample(seeds, static=True)
    for step in range(3):
        seeds.fill_(step)
        graph.replay()
        expected = twin.sample(seeds, static=True)
        assert same_picks(ours.sample([9], static=True), twin.sample([9], static=True))
        assert same_picks(captured, expected)


@pytest.mark.parametrize("stage", ["capture_begin", "capture_end"])
def test_after_a_capture_that_fails_it_launches_plainly(cuda, monkeypatch, stage):
    end = torch.cuda.CUDAGraph.capture_end

    def fail(graph, **options):
        if stage == "capture_end":
            end(graph)
        raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    monkeypatch.setattr(torch.cuda.CUDAGraph, stage, fail)
    ours, twin = pair()
    with pytest.warns(UserWarning, match="launching plainly.*previous error") as caught:
        assert all(same_picks(ours.sample([step]), twin.sample([step])) for step in range(4))
    assert (len(caught), cuda.replays) == (1, 0)


def test_all_recordings_of_a_device_share_a_stream(monkeypatch):
    streams, begin = [], torch.cuda.CUDAGraph.capture_begin

    def noted(graph, **options):
        streams.append(torch.cuda.current_stream().cuda_stream)
        begin(graph, **options)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_begin", noted)
    ours, _ = pair()
    for size in (1, 1, 2, 2):
        ours.sample(range(size))
    assert len(streams) == 2 and len(set(streams)) == 1


def test_a_prefetching_thread_records_nothing(cuda):
    ours, twin = pair()
    with ThreadPoolExecutor(1) as thread:
        assert all(map(same_picks, thread.map(ours.sample, [[1], [2]]), map(twin.sample, [[1], [2]])))
    assert len(cuda.graphs) == 0


def test_a_graph_recorded_in_inference_mode_serves_outside_it(cuda):
    ours, twin = pair()
    for step in range(3):
        with torch.inference_mode(step < 2):
            assert same_picks(ours.sample([step]), twin.sample([step]))
    assert cuda.replays == 2


def test_a_bad_seed_in_a_replay_changes_nothing(cuda):
    ours, twin = (build("thanos", GRAPH.to(CUDA), backend="triton") for _ in range(2))
    for sampler in (ours, twin) * 2:
        sampler.sample([1, 2])
    with pytest.raises(ValueError, match="got 60"):
        ours.sample([3, 60])
    assert same(ours.sample([3, 4]), twin.sample([3, 4]))


def test_a_loaders_graphs_go_with_it_and_do_not_wait_for_the_collector(cuda):
    from torch_geometric.data import Data

    from thanos_gnn.sampler.loader import ThanosLoader

    loader = ThanosLoader(Data(edge_index=random_edges().cuda(), num_nodes=60), [2], range(4), lookahead=2)
    assert len(list(loader)) == 4 and len(cuda.graphs) == 1
    gc.collect()  # the compiler's own frames
    gc.disable()
    try:
        del loader
        assert len(cuda.graphs) == 0
    finally:
        gc.enable()


def test_the_check_command_replays_and_would_catch_a_graph_that_ignores_new_seeds(cuda, monkeypatch):
    from thanos_gnn.kernels.triton_ops.replay import Replay

    def record_copies(replay, launches):
        inputs = [None if held is None else held.clone() for held in replay._inputs]
        return SimpleNamespace(replay=lambda: launches(*inputs))

    monkeypatch.setattr(Replay, "_record", record_copies)
    assert [c.operation for c in check_kernels(CUDA, "triton") if not c.ok] == ["expand"]
