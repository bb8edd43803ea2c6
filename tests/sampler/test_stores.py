"""Every store draws what memory does: a mapped one, and one shared out among three gloo ranks, and among two."""

import copy
import io
import json
import os
import pickle
import re
import shutil
import sys
import warnings
from collections import Counter
from dataclasses import fields
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

from tests.graphs import EPOCH, FOLLOWS, RATED_BY, RATES, TAGS, random_edges
from tests.launch import ranks_of
from tests.simulator import counting, unchecked
from thanos_gnn.sampler import Batch, Features, FullSampler, Graph, ThanosSampler, UniformSampler, WeightedSampler
from thanos_gnn.sampler.rows import OPTIONAL
from thanos_gnn.sampler.store.folder import write_folder

pytestmark = pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")
NODES, EDGES = 60, 500
X = 1 + torch.randn(NODES, 4, generator=torch.Generator().manual_seed(0))


def numbers(high, *shape, seed=0):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(seed))


def typed(**times):
    """Tags have no times, and no edge reaches one."""
    rates = torch.stack([numbers(35, 170), numbers(20, 170, seed=1)])
    edges = {RATES: rates, RATED_BY: rates.flip(0), FOLLOWS: numbers(35, 2, 130), TAGS: numbers(5, 2, 30)}
    return Graph.from_typed_edges(edges, {"user": 35, "tag": 5, "item": 20}, **times)


RATED_AT = EPOCH + numbers(10, 170)
GRAPHS = {
    "plain": Graph.from_edge_index(random_edges(), NODES),
    "edge times": Graph.from_edge_index(random_edges(), NODES, edge_times=EPOCH + numbers(10, EDGES)),
    "node times": Graph.from_edge_index(random_edges(), NODES, node_times=numbers(10, NODES)),
    "typed": typed(),
    "typed times": typed(edge_times={RATES: RATED_AT, RATED_BY: RATED_AT}),
    "one row": Graph.from_edge_index([numbers(NODES, EDGES).tolist(), [9] * EDGES], NODES),  # a rank holds no edge
}
BY_TYPE = {RATES: [2, 1], RATED_BY: [3, 0], FOLLOWS: [-1, 2], TAGS: [1, 1]}
SAMPLERS = {
    "thanos": lambda graph, **options: ThanosSampler(
        graph, BY_TYPE if graph.types else [3, 2], eta=0.3, restart_every=4, **options
    ),
    "full": FullSampler,
    "shared": lambda graph, **options: UniformSampler(graph, [3, 0, 2], shared=True, **options),
    "replace": lambda graph, **options: UniformSampler(graph, [3, 2], replace=True, disjoint=True, **options),
    "last": lambda graph, **options: UniformSampler(graph, [2, 2], temporal_strategy="last", **options),
    "weights": lambda graph, **options: WeightedSampler(graph, [3, 2], 1 + numbers(4, EDGES), **options),
    "zero weights": lambda graph, **options: WeightedSampler(graph, [3, -1], numbers(3, EDGES).numpy(), **options),
}
CASES = [(graph, sampler) for graph in GRAPHS for sampler in SAMPLERS]
FIELDS = [field.name for field in fields(Batch) if field.repr] + ["rowptr", "rows", "arms", "sources", "groups"]


def draws(graph, kind, rank=0, **options):
    """Each rank draws another number of batches in a call, and in each call one of three ranks excludes nothing."""
    sampler, found = SAMPLERS[kind](graph, seed=3, **options), []
    for call in range(2):
        seeds = [numbers(NODES, 12, seed=call + 10 * rank), [], [9, 57, 9, 0]][: 3 - rank]
        limits = {}
        if (call + rank) % 3 != 1:
            limits["excluded"] = [numbers(EDGES, 150, seed=batch + rank) for batch in range(len(seeds))]
        if graph.times is not None and graph.node_times is None:
            limits["until"] = [EPOCH + numbers(10, len(ids), seed=call) for ids in seeds]
        if graph.times is not None and call:
            limits["since"] = [EPOCH + numbers(5, len(ids), seed=9) for ids in seeds]
        batches = sampler.sample_many(seeds, **limits)
        sampler.update(batches[0], X.to(graph.device)[batches[0].nodes])
        found += [{name: getattr(batch.to("cpu"), name) for name in FIELDS} for batch in batches]
    return found, sampler


def equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    for name, graph in GRAPHS.items():
        graph.save(folder / name)
    return folder


@pytest.mark.parametrize("name", GRAPHS)
def test_a_saved_graph_is_the_same_and_draws_the_same(saved, name):
    graph, opened = GRAPHS[name], pickle.loads(pickle.dumps(Graph.open(saved / name)))
    assert (opened.types, opened.fingerprint) == (graph.types, graph.fingerprint)
    assert list(opened.layout.nodes.items()) == list(graph.layout.nodes.items())
    equal(*([each.edge_index(), each.times, each.node_times] for each in (opened, graph)))
    for kind in SAMPLERS:
        equal(draws(opened, kind)[0], draws(graph, kind)[0])


def test_a_saved_graph_replaces_nothing(saved):
    with pytest.raises(FileExistsError):
        GRAPHS["plain"].save(saved / "typed")
    assert Graph.open(saved / "typed").types == GRAPHS["typed"].types


def test_a_save_that_fails_leaves_no_folder(tmp_path):
    with mock.patch("os.fsync", side_effect=OSError("no space")), pytest.raises(OSError, match="no space"):
        GRAPHS["plain"].save(tmp_path / "new")
    assert not any(tmp_path.iterdir())


def changed(name, at, value):
    values = getattr(GRAPHS["typed times"], name).clone()
    values[at] = value
    return {"arrays": {name: values}}


def listed(edges=GRAPHS["typed"].types.edge_types, **counts):
    return {"facts": {"types": {"nodes": [*(GRAPHS["typed"].types.num_nodes | counts).items()], "edges": edges}}}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        *(({"arrays": {name: torch.arange(7)}}, f"{name} must have shape") for name in OPTIONAL),
        ({"arrays": {"times": torch.zeros(EDGES)}}, "times must hold integers"),
        (changed("edge_order", 0, 10**12), r"edge_order of .* must lie in \[0, 170\)"),
        (changed("edge_order", -1, 0), r"edge_order of .* must lie in \[470, 500\)"),
        (changed("edge_order", slice(2), 0), "a number of its own"),
        (changed("times", 0, EPOCH + 99), "times must ascend"),
        (changed("indices", 0, 59), r"indices of .* must lie in \[0, 35\)"),
        (listed(tag=-5), "num_nodes of 'tag' must be at least 0"),
        (listed(tag=5.0), "must be an integer"),
        (listed(user=36), "offsets for these types"),
        (listed([RATES, RATED_BY, FOLLOWS, TAGS, TAGS]), "must differ"),
        (listed([[]]), "does not describe a graph"),
    ],
)
def test_a_folder_from_elsewhere_is_refused_even_if_its_checksums_fit(tmp_path, fault, cause):
    write_folder(tmp_path / "theirs", GRAPHS["typed times"], **fault)
    shutil.copytree(tmp_path / "theirs", tmp_path / "copy", copy_function=shutil.copy, ignore=lambda *_: [".checked"])
    for _ in range(2):
        with pytest.raises(ValueError, match=f"copy is damaged: .*{cause}"):
            Graph.open(tmp_path / "copy")


def test_a_pickled_graph_refuses_a_folder_that_has_gained_times(tmp_path):
    edges = GRAPHS["plain"].edge_index()[:, GRAPHS["plain"].edge_order]
    Graph.from_edge_index(edges, NODES).save(tmp_path / "graph")
    pickled = pickle.dumps(Graph.open(tmp_path / "graph"))
    shutil.rmtree(tmp_path / "graph")
    Graph.from_edge_index(edges, NODES, edge_times=torch.arange(EDGES)).save(tmp_path / "graph")
    with pytest.raises(ValueError, match="another graph"):
        pickle.loads(pickled)


@pytest.mark.gpu
def test_a_graph_from_a_gpu_loads_on_the_host():
    graph = ThanosSampler(GRAPHS["plain"].to("cuda")).graph
    torch.save(graph, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=False)
    assert (graph.device.type, loaded.device.type) == ("cuda", "cpu")
    equal(draws(loaded, "thanos")[0], draws(GRAPHS["plain"], "thanos")[0])


def test_folders_of_both_formats_open():
    stored = Path(__file__).parents[1] / "harness"
    first, second = stored / "format_2" / "mapped", stored / "format_3" / "typed"
    assert [json.loads((folder / "graph.json").read_text())["format"] for folder in (first, second)] == [1, 2]
    plain, graph = Graph.open(first), Graph.open(second)
    assert plain.fingerprint == Graph.from_edge_index(plain.edge_index(), plain.num_nodes).fingerprint
    assert graph.layout.num_nodes == {"user": 3, "item": 2} and graph.layout.edge_types == (RATES,)
    assert graph.edge_index().tolist() == [[2, 0, 1], [4, 3, 3]] and graph.times.tolist() == [5, 7, 6]


@pytest.mark.parametrize("budget", [1, 40, 10**6])
def test_blocks_cover_the_rows_in_order(budget):
    graph = GRAPHS["plain"]
    blocks = list(graph.store.blocks(budget))
    assert [block.rows.start for block in blocks] == [0, *(block.rows.stop for block in blocks[:-1])]
    equal(torch.cat([graph.indices[block.arms] for block in blocks]), graph.indices)
    equal(torch.cat([block.rowptr.diff() for block in blocks]), graph.degrees)
    assert all(block.rowptr[-2] + len(block.rowptr) - 2 < budget for block in blocks)


def test_an_unknown_node_type_is_named():
    with pytest.raises(ValueError, match=r"node_type must be one of .*'user'.*; got 'shop'"):
        Features(X, "cpu", graph=GRAPHS["typed"], node_type="shop")


def test_nothing_above_the_stores_asks_which_it_has():
    """But `Graph`, which opens them, and shows its users the range of a partitioned one."""
    root, asks = Path(__file__).parents[2], re.compile(r"graph\.partition\b|store\.spills|\b(Mapped|Sharded)\b[(),\n]")
    files = [file for folder in ("sampler", "models", "harness") for file in (root / folder).rglob("*.py")]
    asking = [file.name for file in files if file.parent.name != "store" and asks.search(file.read_text())]
    assert asking == ["graph.py"]


# One rank that talks to itself, for the devices that gloo cannot serve here.


@pytest.fixture
def lone_rank(monkeypatch):
    def gathered(values, value, group):
        values[0] = value

    monkeypatch.setattr(dist, "get_rank", lambda group: 0)
    monkeypatch.setattr(dist, "get_world_size", lambda group: 1)
    monkeypatch.setattr(dist, "get_backend_config", lambda group: "cpu:gloo")
    monkeypatch.setattr(dist, "all_to_all_single", lambda received, sent, *counts: received.copy_(sent))
    monkeypatch.setattr(dist, "all_gather_object", gathered)
    monkeypatch.setattr(dist, "all_reduce", lambda *arguments: None)
    return mock.Mock(size=lambda: 1)


@pytest.mark.parametrize("case", [("typed times", "thanos"), ("plain", "shared"), ("edge times", "zero weights")])
def test_every_back_end_answers_as_it_draws(saved, lone_rank, case, backend, device):
    name, kind = case
    graph = Graph.open(saved / name, lone_rank).to(device)
    assert graph.indices.is_cpu and graph.store.held.indices.device.type == device.type
    with unchecked():
        found = draws(graph, kind, backend=backend)[0]
    torch.testing.assert_close(found, draws(GRAPHS[name], kind)[0])


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_copy_of_a_sampler_copies_its_policy_but_none_of_the_folder(saved, lone_rank, partitioned):
    sampler = draws(Graph.open(saved / "edge times", lone_rank if partitioned else None), "thanos")[1]
    twin = copy.deepcopy(sampler)
    for name in ("indices", "edge_ids", "times"):
        assert getattr(twin._adjacency, name) is getattr(sampler._adjacency, name)
    assert twin._policy.graph is sampler._policy.graph
    twin.set_log_weights(torch.zeros(EDGES))
    assert sampler.log_weights().any()


@pytest.mark.simulated
def test_a_gpu_launches_and_waits_equally_often_for_any_lookahead(saved, lone_rank):
    def cost(hops, batches):
        sampler, seeds = UniformSampler(graph, [2] * hops, seed=0), torch.arange(2 * batches).cuda().split(2)
        with counting() as counts:
            sampler.sample_many(seeds, excluded=[[batch] for batch in range(batches)])
        return counts.launches, counts.waits

    graph = Graph.open(saved / "plain", lone_rank).to("cuda")
    with unchecked():
        cost(1, 1)
        one, few, many = cost(1, 2), cost(2, 2), cost(2, 16)
    assert few == many and few[1] - one[1] == 3


# Ranks


class Calls(TorchDispatchMode):
    """torch's operations that are not views, collectives and reads of values among them, and calls of `tolist`."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    @classmethod
    def _should_skip_dynamo(cls):
        """Or torch imports its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not operation.is_view:
            self.counts[str(operation)] += 1
        return operation(*args, **kwargs or {})


def calls_of_a_draw(graph, hops, batches):
    sampler, seeds = UniformSampler(graph, [2] * hops, seed=0), torch.arange(NODES).tensor_split(batches)
    limits = {"excluded": [torch.arange(0, EDGES, 7) for _ in seeds]}
    if graph.times is not None:
        limits["until"] = [torch.full_like(ids, EPOCH + 5) for ids in seeds]
    sampler.sample_many(seeds, **limits)
    tolist = mock.Mock(wraps=torch.Tensor.tolist)
    with (
        mock.patch.object(torch.Tensor, "tolist", lambda values: tolist(values)),
        mock.patch.object(sampler._policy, "draw", wraps=sampler._policy.draw) as draw,
        Calls() as calls,
    ):
        sampler.sample_many(seeds, **limits)
    return calls.counts + Counter(tolist=tolist.call_count, draw=draw.call_count)


def learned(graph, whole, rank, group):
    """The held part of the policy, as learned there and as cut from a whole one's state, and its edges' numbers."""
    sampler, replica = (draws(each, "thanos", rank, process_group=group)[1] for each in (graph, whole))
    resumed = SAMPLERS["thanos"](graph)
    resumed.load_state_dict(replica.state_dict())
    ids = graph.edge_ids(torch.arange(EDGES)[graph.store.arms]).sort().values
    found = [[each.log_weights(), each.probabilities()] for each in (sampler, resumed)]
    return found, [[replica.log_weights()[ids], replica.probabilities()[ids]]] * 2


def tables(graph, rank):
    store, ids = graph.store, numbers(20, 9 * rank, seed=rank)
    everyone, items = Features(X, "cpu", graph=graph), Features(X[40:], "cpu", graph=graph, node_type="item")
    blocks = [everyone.read(store.held.indices[block.arms]) for block in store.blocks(30)]
    found = [items.read(ids), *everyone.read_many([ids, 3 * ids]), everyone.collect(), everyone.collect(numbers(60, 9))]
    expected = [X[40:][ids], X[ids], X[3 * ids], X[:0] if rank else X, X[numbers(60, 9)]]
    return [*found, torch.cat(blocks)], [*expected, X[graph.indices[store.arms]]]


def with_an_idle_rank(graph, rank, group):
    """The last rank asks for no batch at first, and so still has its first random numbers."""
    sampler, features = UniformSampler(graph, [2, 2], seed=0, process_group=group), Features(X, "cpu", graph=graph)
    seeds = [] if rank == group.size() - 1 else [torch.arange(9)]
    batches = sampler.sample_many(seeds, until=[torch.full((9,), EPOCH + 5)] * len(seeds))
    rows = [*features.read_many([batch.nodes for batch in batches])]
    return rows, sampler.sample(range(20), until=[EPOCH + 9] * 20).edge_ids


def refusal_of_differing_weights(graph, rank):
    with pytest.raises(ValueError) as refusal:
        WeightedSampler(graph, [2], torch.arange(EDGES) + rank)
    return str(refusal.value)


def refusal_of_differing_folders(out, group):
    sampler = UniformSampler(Graph.open(out / ("one row" if group.rank() else "plain"), group), [2])
    with pytest.raises(ValueError) as refusal:
        sampler.sample([9])
    return str(refusal.value)


def record(out, group):
    rank, found = group.rank(), {}
    opened = {name: Graph.open(out / name, group) for name in GRAPHS}
    for name, kind in CASES:
        graphs = opened[name], GRAPHS[name]
        found[name, kind] = [draws(graph, kind, rank, process_group=group)[0] for graph in graphs]
    found["learned"] = [learned(opened[name], GRAPHS[name], rank, group) for name in ("plain", "typed times")]
    found["idle"] = [with_an_idle_rank(graphs["edge times"], rank, group) for graphs in (opened, GRAPHS)]
    found["differing"] = refusal_of_differing_weights(opened["plain"], rank)
    found["other folder"] = refusal_of_differing_folders(out, group)
    found["tables"] = tables(opened["typed"], rank)
    for name in ("plain", "typed times"):
        found["calls", name] = [calls_of_a_draw(opened[name], *shape) for shape in ((1, 2), (2, 2), (2, 12))]
    (out / f"{group.size()}-{rank}.pickle").write_bytes(pickle.dumps(found))


def main(out, rank):
    warnings.simplefilter("ignore")
    dist.init_process_group("gloo", f"file://{out / 'store'}", rank=rank, world_size=3)
    pair = dist.new_group([0, 1])
    for group in (dist.group.WORLD, pair)[: 1 + (rank < 2)]:
        record(out, group)
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def worlds(saved):
    """What each rank recorded, by the number of ranks."""
    assert ranks_of(__name__, 3, saved) == [0, 0, 0], (saved / "log").read_text()
    return {
        size: [pickle.loads((saved / f"{size}-{rank}.pickle").read_bytes()) for rank in range(size)] for size in (2, 3)
    }


@pytest.fixture(params=[2, 3])
def ranks(worlds, request):
    return worlds[request.param]


@pytest.mark.parametrize("name", GRAPHS)
def test_ranks_draw_what_they_would_in_memory(ranks, name):
    for kind in SAMPLERS:
        for rank in ranks:
            equal(*rank[name, kind])
        assert any(len(batch["arms"]) for batch in ranks[0][name, kind][0])


def test_a_rank_learns_and_loads_its_part_of_the_policy(ranks):
    for found, expected in (pair for rank in ranks for pair in rank["learned"]):
        equal(found, expected)
        assert found[0][0].any()


def test_a_rank_without_batches_still_answers(ranks):
    for rank in ranks:
        equal(*rank["idle"])


def test_all_ranks_refuse_weights_whose_zeros_differ(ranks):
    assert all("the same weights" in rank["differing"] for rank in ranks)


def test_all_ranks_refuse_folders_that_differ(ranks):
    assert all("another graph than on another rank" in rank["other folder"] for rank in ranks)


def test_tables_are_read_across_ranks(ranks):
    for rank in ranks:
        equal(*rank["tables"])


@pytest.mark.parametrize(("name", "exchanges"), [("plain", 3), ("typed times", 6)])
def test_a_hop_costs_the_same_for_any_ranks_and_lookahead(worlds, name, exchanges):
    one_hop, two_hops, _ = worlds[2][0]["calls", name]
    hop = two_hops - one_hop
    assert (hop["c10d.alltoall_base_.default"], hop["draw"], hop["tolist"]) == (exchanges, 1, exchanges // 3)
    for rank in (*worlds[2], *worlds[3]):
        assert rank["calls", name] == [one_hop, two_hops, two_hops]


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(os.environ["RANK"]))
