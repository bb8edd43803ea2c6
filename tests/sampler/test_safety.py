"""Copies, threads and processes, and tensors that a caller has changed: a right result or an error, never a crash."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
import torch.multiprocessing as mp
from torch.utils.data import DataLoader
from torch_geometric.data import Data

from tests.graphs import EPOCH, RATES, random_edges, shop
from tests.sampler.kinds import KINDS, LEARNING, build, same
from thanos_gnn.sampler import Graph, ThanosSampler, UniformSampler, WeightedSampler
from thanos_gnn.sampler.loader import PygSampler, ThanosLinkLoader, ThanosLoader
from thanos_gnn.sampler.memory import joined
from thanos_gnn.sampler.store.exchange import _takes_cpu_tensors

pytestmark = pytest.mark.filterwarnings("ignore::thanos_gnn.sampler.StepSizeWarning")
GRAPH = Graph.from_edge_index(random_edges(), 60)
every_copy = pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deep", "pickle"]
)


def step(sampler):
    batch = sampler.sample([0, 9, 4])
    sampler.update_rewards(batch, torch.ones_like(batch.probs))
    return batch


@every_copy
@pytest.mark.parametrize("kind", KINDS)
def test_a_copied_sampler_goes_on_with_the_same_draws(kind, clone, backend, device):
    sampler = build(kind, GRAPH.to(device), backend=backend)
    step(sampler)
    twin, view = clone([sampler, sampler.frozen()])
    expected = [step(sampler), step(sampler)]
    assert not torch.equal(twin.probabilities(), sampler.probabilities()) or kind not in LEARNING
    assert all(same(batch, step(twin)) for batch in expected) and twin.backend == backend
    assert torch.equal(view.probabilities(), sampler.probabilities())


@every_copy
@pytest.mark.parametrize("links", [False, True])
def test_a_copied_loader_goes_on_with_the_same_batches(clone, links):
    def epoch(loader):
        return [(batch[RATES].e_id.tolist(), loader.update(batch)) for batch in loader]

    options = {"num_neighbors": [2, 2], "batch_size": 5, "shuffle": True, "time_attr": "time"}
    if links:
        given = {"edge_label_time": shop()[RATES].time, "neg_sampling": "binary"}
        loader = ThanosLinkLoader(shop(), edge_label_index=RATES, **given, **options)
    else:
        loader = ThanosLoader(shop(), input_nodes="user", input_time=torch.full((12,), EPOCH + 7), **options)
    first = epoch(loader)
    twin = clone(loader)
    assert epoch(twin) == epoch(loader) != first


def test_a_pickled_pyg_sampler_is_not_frozen():
    sampler = PygSampler(Data(edge_index=random_edges(), num_nodes=60), [2])
    assert pickle.loads(pickle.dumps(sampler)).sampler.learns and copy.deepcopy(sampler).sampler.learns


def test_a_saved_batch_leaves_the_graph_behind_and_still_teaches():
    graph = Graph.from_edge_index(random_edges(1000, 50_000), 1000)
    sampler, twin, file = ThanosSampler(graph, seed=0), ThanosSampler(graph, seed=0), io.BytesIO()
    torch.save(batch := sampler.sample([0, 1]), file)
    assert file.tell() < 10_000 and copy.copy(batch).graph is copy.deepcopy(batch).graph is graph
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    sampler.update(batch, torch.ones(len(batch.nodes), 2)), twin.update(loaded, torch.ones(len(batch.nodes), 2))
    assert twin.log_weights().any() and torch.equal(twin.log_weights(), sampler.log_weights())
    with pytest.raises(ValueError, match="another graph"):
        ThanosSampler(GRAPH).update_rewards(loaded, loaded.probs)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_threads_take_turns_on_one_stream(backend):
    shared, alone = (UniformSampler(GRAPH, [5, 2], backend=backend, seed=0) for _ in "ab")
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: shared.sample([0]).edge_ids.tolist(), range(60)))
    assert sorted(found) == sorted(alone.sample([0]).edge_ids.tolist() for _ in range(60))


def test_forked_workers_repeat_neither_each_other_nor_the_last_epoch():
    sampler = UniformSampler(GRAPH, [9], seed=0)

    def run(epochs):
        torch.manual_seed(0)
        options = {
            "collate_fn": lambda _: tuple(sampler.sample([0]).edge_ids.tolist()),
            "multiprocessing_context": "fork",
        }
        return [draw for _ in range(epochs) for draw in DataLoader(range(4), num_workers=2, **options)]

    draws = run(2)
    assert len({*draws, tuple(sampler.frozen(seed=0).sample([0]).edge_ids.tolist())}) == 9 and run(1) == draws[:4]


def test_a_spawned_child_has_a_copy_and_not_the_parents_memory():
    sampler, twin = (build("thanos", Graph.from_edge_index(random_edges(), 60), backend="torch") for _ in "ab")
    child = mp.get_context("spawn").Process(target=step, args=(sampler,))
    child.start(), child.join()
    assert child.exitcode == 0
    assert torch.equal(sampler.log_weights(), twin.log_weights()) and same(step(sampler), step(twin))


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (([0, 1], [10**9]), "indices must lie in"),
        (([0, 1], [-1]), "indices must lie in"),
        (([0, 10**9], [0]), "indptr must run"),
        (([0, 9, 1], [0]), "never decrease"),
        (([0, 1], [0.0]), "integers"),
        (([0, 2], [0, 0], [0]), r"edge_order must have shape \[2\]"),
        (([0, 2], [0, 0], [0, 2]), "edge_order must lie in"),
        (([0, 2], [0, 0], [1, 1]), "a number of its own"),
    ],
)
def test_a_graph_made_by_hand_is_checked(arguments, names):
    with pytest.raises((TypeError, ValueError), match=names):
        Graph(*map(torch.tensor, arguments))


def test_a_graph_that_changes_under_a_sampler():
    matrix = torch.ones(4, 4).to_sparse_csr()
    sampler = UniformSampler(Graph.from_sparse(matrix), [-1])
    matrix.col_indices().fill_(10**9), matrix.crow_indices().fill_(10**9)
    assert sampler.sample([2]).nodes.tolist() == [2, 0, 1, 3]
    with pytest.raises(AttributeError, match="graph"):
        sampler.graph = GRAPH
    sampler.graph.indices.fill_(10**9)
    with pytest.raises(ValueError, match="changed in place"):
        sampler.sample([2])


@pytest.mark.parametrize("kind", LEARNING)
def test_editing_what_a_batch_shows_changes_no_update(kind, backend, device):
    sampler, twin = (build(kind, GRAPH.to(device), backend=backend) for _ in "ab")
    batch, untouched = sampler.sample([0, 9]), twin.sample([0, 9])
    h = torch.rand(len(batch.nodes), 3, device=device)
    batch.edge_index.fill_(10**9), batch.edge_ids.fill_(10**9), batch.nodes.fill_(10**9)
    sampler.update(batch, h), twin.update(untouched, h)
    assert torch.equal(sampler.log_weights(), twin.log_weights())


@pytest.mark.parametrize("name", ["sources", "rowptr", "rows", "arms"])
@pytest.mark.parametrize("change", [lambda t: t.add_(10**6), lambda t: t + 10**6, lambda t: t[:-1], torch.Tensor.int])
def test_editing_what_the_kernels_read_is_an_error(name, change):
    sampler = ThanosSampler(GRAPH)
    batch = sampler.sample([0, 9])
    with pytest.raises(ValueError, match=r"batch\.|indptr"):
        sampler.update(replace(batch, **{name: change(getattr(batch, name))}), torch.ones(len(batch.nodes), 2))
    assert not sampler.log_weights().any()


@pytest.mark.parametrize(
    ("cut", "is_free"),
    [
        (lambda t: [t[1:3], t[9:9], t[3:8]], True),
        (lambda t: [t[:0], t[:0]], True),
        (lambda t: [t[3:8], t[1:3]], False),
        (lambda t: [t[:2], t[3:]], False),
        (lambda t: [t[:4:2], t[2:]], False),
        (lambda t: [torch.from_numpy(t.numpy()[:4]), t[4:]], False),  # the first storage ends where the next begins
    ],
)
def test_vectors_are_joined_without_a_copy_only_if_they_lie_end_to_end(cut, is_free):
    whole = torch.arange(10)
    found = joined(cut(whole))
    assert torch.equal(found, torch.cat(cut(whole)))
    assert (found.untyped_storage().data_ptr() == whole.data_ptr()) == is_free


def test_bad_settings_are_refused_whenever_they_are_set():
    sampler = ThanosSampler(GRAPH)
    for name, value in (("eta", float("nan")), ("eta", 0), ("reward", "best"), ("fanouts", [-2]), ("seed", -1)):
        with pytest.raises(ValueError, match=name):
            setattr(sampler, name, value)
    sampler.eta = 0.5
    assert (sampler.eta, sampler.reward, sampler.fanouts) == (0.5, "paper", [3, 3])


def test_a_batch_drawn_from_part_of_the_graph_teaches_no_other_sampler():
    batch = WeightedSampler(GRAPH, [3], torch.arange(500) % 2).sample([0, 9])
    with pytest.raises(ValueError, match="weights of 0"):
        ThanosSampler(GRAPH).update_rewards(batch, batch.probs)


@pytest.mark.parametrize(
    ("config", "expected"), [("cuda:nccl", False), ("cpu:nccl,cuda:nccl", False), ("cpu:gloo,cuda:nccl", True)]
)
def test_nccl_is_recognised_under_any_name(monkeypatch, config, expected):
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda group: config)
    assert _takes_cpu_tensors(None) is expected
