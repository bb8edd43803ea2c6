"""What a batch asks of a GPU, counted on the simulated one: launches, and times that the host waits for a value."""

import pytest
import torch
from torch_geometric.data import Data, HeteroData

from tests.simulator import counting, unchecked
from thanos_gnn.sampler import Graph, ThanosSampler
from thanos_gnn.sampler.loader import ThanosLinkLoader, ThanosLoader
from thanos_gnn.sampler.pyg.stores import graph_of

pytestmark = [pytest.mark.simulated, pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")]
NODES, LOOKAHEAD = 3000, 8


@pytest.fixture
def data():
    generator = torch.Generator().manual_seed(0)
    edge_index = torch.randint(NODES, (2, 10 * NODES), generator=generator)
    x = torch.randn(NODES, 16, generator=generator)
    with unchecked():  # other tests look for races
        yield Data(x=x, y=torch.zeros(NODES).long(), edge_index=edge_index).cuda()


@pytest.fixture
def seeds():
    return torch.arange(16).cuda()


def sampler_of(data, fanouts=(3, 3), **options):
    return ThanosSampler(Graph.from_edge_index(data.edge_index, NODES), fanouts, seed=0, **options)


def settled(work):
    """The counts of `work` once its draw is replayed, and the step size has been judged."""
    for _ in range(3):
        work()
    with counting() as counts:
        work()
    return counts


def step(sampler, seeds, static=False):
    batch = sampler.sample(seeds, static)
    sampler.update_rewards(batch, batch.probs)


@pytest.mark.parametrize(("static", "waits"), [(False, 1), (True, 0)])
def test_a_draw_and_its_update(data, seeds, static, waits):
    """A copy of the seeds, a replay, the delivery and the update."""
    sampler = sampler_of(data)
    counts = settled(lambda: step(sampler, seeds, static))
    assert (counts.launches, counts.of("replay"), counts.waits) == (4, 1, waits)


def test_not_even_the_first_update_waits(data, seeds):
    sampler = sampler_of(data)
    batch = sampler.sample(seeds)
    h = data.x[batch.nodes]
    with counting() as counts:
        sampler.update(batch, h)
    assert (counts.launches, counts.waits) == (1, 0)


def test_many_batches_cost_a_launch_more_than_one_unless_their_seeds_lie_end_to_end(data, seeds):
    sampler = sampler_of(data, (3, -1)).frozen()
    one, apart, parts = (
        settled(lambda each=each: sampler.sample_many(each)) for each in ([seeds], [seeds] * 3, seeds.split(4))
    )
    assert apart.launches - 1 == parts.launches == one.launches
    assert apart.waits == parts.waits == one.waits == 1


def test_the_counts_see_the_torch_back_ends_work(data, seeds):
    sampler = sampler_of(data, backend="torch")
    with counting() as counts:
        step(sampler, seeds)
    assert counts.launches > 100 and counts.waits > 5


def typed(data, types):
    """Two types of node. The edges are dealt out among `types` types, which go one way and the other in turn."""
    out = HeteroData(a={"x": data.x}, b={"x": data.x})
    for i in range(types):
        out["ab"[i % 2], f"kind{i}", "ba"[i % 2]].edge_index = data.edge_index[:, i::types]
    return out


@pytest.mark.parametrize("mode", ["typed", "timed", "replace"])
def test_no_mode_adds_a_kernel_to_a_hop(data, seeds, mode):
    def one_more_hop(graph, **options):
        found = []
        for fanouts in ([1], [1, 1]):
            sampler = ThanosSampler(graph, fanouts, seed=0, **options)
            with counting() as counts:  # the first draw is not replayed
                sampler.sample(seeds)
            found.append(counts.of("kernel"))
            assert settled(lambda sampler=sampler: sampler.sample(seeds)).waits == 1
        return found[1] - found[0]

    plain = Graph.from_edge_index(data.edge_index, NODES)
    timed = Graph.from_edge_index(data.edge_index, NODES, node_times=torch.arange(NODES) % 3)
    graph = {"typed": graph_of(typed(data, 8)), "timed": timed, "replace": plain}[mode]
    assert 0 < one_more_hop(graph, replace=mode == "replace") == one_more_hop(plain) <= 3


def cost_of_a_batch(kind, data, **options):
    """Launches and waits, with its update."""
    loader = kind(data, [2, 2], batch_size=8, lookahead=LOOKAHEAD, shuffle=True, seed=0, **options)
    batches = iter(loader)
    counts = settled(lambda: [loader.update(next(batches)) for _ in range(2 * LOOKAHEAD)])
    return counts.launches / (2 * LOOKAHEAD), counts.waits / (2 * LOOKAHEAD)


def test_a_batch_of_nodes(data):
    launches, waits = cost_of_a_batch(ThanosLoader, data)
    assert 2 < launches <= 3 and waits == 1 / LOOKAHEAD


def test_a_typed_batch_costs_the_same_for_any_number_of_edge_types(data):
    launches, waits = cost_of_a_batch(ThanosLoader, typed(data, 2), input_nodes="a")
    assert launches == 6 and waits == 2 / LOOKAHEAD
    assert cost_of_a_batch(ThanosLoader, typed(data, 8), input_nodes="b") == (launches, waits)


def test_a_batch_of_links_with_negatives_and_exclusion(data):
    launches, waits = cost_of_a_batch(ThanosLinkLoader, data, neg_sampling="binary", exclude="both")
    assert 2 < launches <= 6 and waits == 2 / LOOKAHEAD
