"""What a batch asks of a GPU, counted on the Triton back end: launches, and times that the host waits for a value."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Data, HeteroData

from thanos_gnn.sampler import Graph, ThanosSampler
from thanos_gnn.sampler.loader import ThanosLoader
from thanos_gnn.sampler.pyg.stores import graph_of

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="counts the interpreter's launches"),
    pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning"),
]
NO_KERNEL = {"empty", "new_empty", "empty_like", "empty_strided"}
NEEDS_A_VALUE = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "_unique2",
    "unique_consecutive",
    "bincount",
    "equal",
}
SEEDS, REWARDS = torch.arange(16), torch.full((1000,), 0.01)


@pytest.fixture(scope="module")
def data():
    generator = torch.Generator().manual_seed(0)
    edge_index = torch.randint(4000, (2, 80_000), generator=generator)
    return Data(x=torch.randn(4000, 8, generator=generator), y=torch.zeros(4000).long(), edge_index=edge_index)


@pytest.fixture
def counting(monkeypatch):
    from triton.runtime.interpreter import GridExecutor

    run, now = GridExecutor.__call__, SimpleNamespace(launches=0, waits=0)

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            name = operation.overloadpacket.__name__
            by_mask = name == "index" and any(index is not None and index.dtype == torch.bool for index in args[1])
            now.launches += not operation.is_view and name not in NO_KERNEL
            now.waits += name in NEEDS_A_VALUE or by_mask
            return operation(*args, **kwargs or {})

    class Reads(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            now.waits += function in (torch.Tensor.tolist, torch.Tensor.numpy)
            return function(*args, **kwargs or {})

    def launch(*args, **constants):
        launches, waits = now.launches + 1, now.waits
        run(*args, **constants)
        now.launches, now.waits = launches, waits  # the interpreter's own use of torch does not count

    @contextmanager
    def counting():
        now.launches = now.waits = 0
        with Reads(), Operations():
            yield now

    monkeypatch.setattr(GridExecutor, "__call__", launch)
    return counting


def sampler_of(data, fanouts=(3, 3), **options):
    return ThanosSampler(
        Graph.from_edge_index(data.edge_index, 4000), fanouts, seed=0, **{"backend": "triton"} | options
    )


def step(sampler, static=False):
    batch = sampler.sample(SEEDS, static)
    sampler.update_rewards(batch, REWARDS[: len(batch.probs)])


@pytest.mark.parametrize(("static", "waits"), [(False, 1), (True, 0)])
def test_a_draw_and_its_update(data, counting, static, waits):
    """A replay adds one copy of the seeds, which makes 10."""
    sampler = sampler_of(data)
    step(sampler, static), step(sampler, static)
    with counting() as counts:
        step(sampler, static)
    assert (counts.launches, counts.waits) == (9, waits)


def test_a_loader_batch_and_its_update_on_average(data, counting):
    loader = ThanosLoader(data, [3, 3], batch_size=16, shuffle=True, backend="triton", seed=0)
    batches = iter(loader)
    with counting() as counts:
        for _ in range(2 * loader.lookahead):
            loader.update(next(batches))
    assert 4 < counts.launches / (2 * loader.lookahead) <= 6
    assert 0 < counts.waits / (2 * loader.lookahead) <= 0.25


def test_not_even_the_first_update_waits(data, counting):
    sampler = sampler_of(data)
    batch = sampler.sample(SEEDS)
    h = data.x[batch.nodes]
    with counting() as counts:
        sampler.update(batch, h)
    assert (counts.launches, counts.waits) == (2, 0)


def test_many_batches_cost_one_more_launch_than_one(data, counting):
    sampler = sampler_of(data, (3, -1)).frozen()
    sampler.sample_many([SEEDS] * 3)
    with counting() as counts:
        sampler.sample_many([SEEDS] * 3)
    assert (counts.launches, counts.waits) == (9, 1)


def test_a_static_batch_of_an_overridden_draw_does_not_wait(data, counting):
    sampler = sampler_of(data)
    sampler._draw = lambda hop: ThanosSampler._draw(sampler, hop)
    with counting() as counts:
        step(sampler, static=True)
    assert counts.waits == 0 and counts.launches > 10


def test_the_counts_see_the_torch_back_ends_work(data, counting):
    sampler = sampler_of(data, backend="torch")
    with counting() as counts:
        step(sampler)
    assert counts.launches > 100 and counts.waits > 5


def typed(data, types):
    """The same edges, dealt out among `types` types."""
    out = HeteroData(node={"x": data.x})
    for i in range(types):
        out["node", f"kind{i}", "node"].edge_index = data.edge_index[:, i::types]
    return out


@pytest.mark.parametrize("mode", ["typed", "timed", "replace"])
def test_no_mode_adds_a_launch_to_a_hop(data, counting, mode):
    def one_more_hop(graph, **options):
        found = []
        for fanouts in ([1], [1, 1]):
            sampler = ThanosSampler(graph, fanouts, backend="triton", seed=0, **options)
            sampler.sample(SEEDS)
            with counting() as counts:
                sampler.sample(SEEDS)
            assert counts.waits == 1
            found.append(counts.launches)
        return found[1] - found[0]

    plain = Graph.from_edge_index(data.edge_index, 4000)
    timed = Graph.from_edge_index(data.edge_index, 4000, node_times=torch.arange(4000) % 3)
    graph = {"typed": graph_of(typed(data, 8)), "timed": timed, "replace": plain}[mode]
    # With replacement, each hop also looks up its number of draws.
    assert one_more_hop(graph, replace=mode == "replace") - (mode == "replace") == one_more_hop(plain) == 3


def test_a_typed_loader_costs_the_same_for_any_number_of_edge_types(data, counting):
    def cost(types):
        options = {"batch_size": 4, "lookahead": 4, "backend": "triton", "seed": 0}
        loader = ThanosLoader(typed(data, types), [1, 1], ("node", SEEDS), **options)
        for _ in range(2):
            with counting() as counts:
                for batch in loader:
                    loader.update(batch)
        return counts.launches, counts.waits

    assert cost(2) == cost(8)
