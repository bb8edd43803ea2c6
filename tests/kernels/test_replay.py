"""The Triton back end's own CUDA graphs, with a stand-in that replays launches on the arguments it recorded."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from tests.graphs import random_edges
from tests.sampler.kinds import build, same
from thanos_gnn.kernels.backend import Adjacency, Counters, Request, get_backend
from thanos_gnn.kernels.check import Checker, check_kernels
from thanos_gnn.sampler import Graph

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="on a GPU every test replays real graphs"),
    pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning"),
]
GRAPH = Graph.from_edge_index(random_edges(), 60)


@pytest.fixture
def cuda(monkeypatch):
    from triton.runtime.interpreter import GridExecutor

    from thanos_gnn.kernels.triton_ops import replay

    state = SimpleNamespace(recording=None, callers_capture=False, stream=0, replays=0, graphs=weakref.WeakSet())
    run = GridExecutor.__call__

    class RecordedGraph:
        def capture_begin(self, capture_error_mode):
            self.launches = state.recording = []
            state.graphs.add(self)

        def capture_end(self):
            state.recording = None

        def replay(self):
            state.replays += 1
            for executor, args, constants in self.launches:
                with np.errstate(all="ignore"):
                    run(executor, *args, **constants)

    def launch(executor, *args, **constants):
        if state.recording is None:
            return run(executor, *args, **constants)
        return state.recording.append((executor, args, constants))

    monkeypatch.setattr(GridExecutor, "__call__", launch)
    monkeypatch.setattr(replay, "_GRAPH_DEVICE", "cpu")
    stand_ins = {
        "CUDAGraph": RecordedGraph,
        "Stream": MagicMock,
        "stream": nullcontext,
        "current_stream": lambda: MagicMock(cuda_stream=state.stream),
        "is_current_stream_capturing": lambda: state.callers_capture,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return state


def pair(**options):
    return (build("thanos", GRAPH, backend=backend, **options) for backend in ("triton", "numba"))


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

    assert agree(2, 1) and agree(1, 2) and len(cuda.graphs) == 2
    ours.fanouts[0] = twin.fanouts[0] = 1
    assert agree(1, 2) and len(cuda.graphs) == 3
    ours.load_state_dict(state), twin.load_state_dict(state)
    assert agree(1, 2) and len(cuda.graphs) == 3
    cuda.stream = 1
    assert agree(1, 2) and len(cuda.graphs) == 4
    assert agree(5) and len(cuda.graphs) == 4  # the oldest has gone


def test_replays_follow_the_times_and_any_number_of_excluded_arms(cuda):
    cpu = torch.device("cpu")
    policy = Checker(get_backend("torch", cpu), cpu).policy([np.zeros(9)] * 2)
    graph = Adjacency(policy.indptr, policy.indices, 9, policy.indptr.diff(), None, torch.arange(18) % 9)
    drawn = {}
    for name in ("torch", "triton"):
        ops, counters, workspace = get_backend(name, cpu), Counters(*torch.zeros(2, 1).long()), {}
        for until, excluded in (([8, 3], [0, 1, 2]), ([2, 8], [1, 9, 10, 17]), ([4, 4], [3, 4, 12])):
            request = Request(torch.arange(2), (2,), (4,), False, True, *map(torch.tensor, (until, excluded)))
            (found,) = ops.expand(graph, None, 0.2, request, counters, workspace)
            drawn.setdefault(name, []).append(found.arms.tolist())
    assert drawn["triton"] == drawn["torch"] and (len(cuda.graphs), cuda.replays) == (1, 2)


def test_within_the_callers_capture_it_launches_plainly_into_memory_of_its_own(cuda):
    ours, twin = pair()
    for step in range(5):
        cuda.callers_capture = step >= 2
        assert same_picks(ours.sample([step], static=True), twin.sample([step], static=True))
    assert cuda.replays == 1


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
    ours, twin = (build("thanos", GRAPH, backend="triton") for _ in range(2))
    for sampler in (ours, twin) * 2:
        sampler.sample([1, 2])
    with pytest.raises(ValueError, match="got 60"):
        ours.sample([3, 60])
    assert same(ours.sample([3, 4]), twin.sample([3, 4]))


def test_a_loaders_graphs_go_with_it_and_do_not_wait_for_the_collector(cuda):
    from torch_geometric.data import Data

    from thanos_gnn.sampler.loader import ThanosLoader

    loader = ThanosLoader(Data(edge_index=random_edges(), num_nodes=60), [2], range(4), lookahead=2, backend="triton")
    assert len(list(loader)) == 4 and len(cuda.graphs) == 1
    gc.collect()  # the interpreter's own frames
    gc.disable()
    try:
        del loader
        assert len(cuda.graphs) == 0
    finally:
        gc.enable()


def test_the_check_command_replays_and_would_catch_a_graph_that_ignores_new_seeds(cuda, monkeypatch):
    from thanos_gnn.kernels.triton_ops.replay import Replay

    monkeypatch.setattr(Replay, "_inputs", property(lambda _: [torch.zeros(6).long()], lambda *_: None), raising=False)
    monkeypatch.setattr(
        Replay, "_record", lambda _, launches, inputs: SimpleNamespace(replay=lambda: launches(*inputs))
    )
    assert [c.operation for c in check_kernels(torch.device("cpu"), "triton") if not c.ok] == ["expand"]
