import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thanos_gnn.harness.datasets.edges import simple_graph
from thanos_gnn.harness.datasets.splits import random_split, split_by_class


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5))), st.booleans())
def test_simple_graph_is_the_set_of_edges_without_loops(edges, mirror):
    graph = simple_graph(np.array(edges, int).reshape(-1, 2).T, 7, mirror)
    wanted = {(s, t) for s, t in edges if s != t} | {(t, s) for s, t in edges if s != t and mirror}
    assert graph.num_nodes == 7
    assert list(map(tuple, graph.edge_index().T.tolist())) == sorted(wanted, key=lambda edge: edge[::-1])


RANDOM = np.random.default_rng(0).integers(5000, size=(2, 200_000))


@pytest.mark.parametrize(
    "edges",
    [RANDOM, RANDOM[:, RANDOM[1].argsort()], RANDOM * [[1], [0]], np.tile([[7], [3]], 200_000), RANDOM[[0, 0]]],
    ids=["random", "sorted", "one hub", "one edge", "loops"],
)
def test_edges_are_sorted_in_runs_and_so_in_little_memory(edges, monkeypatch):
    monkeypatch.setattr("thanos_gnn.harness.datasets.edges._SAMPLES_A_RUN", 16)
    monkeypatch.setattr("thanos_gnn.harness.datasets.edges._EDGES_AT_ONCE", 1)
    monkeypatch.setattr("thanos_gnn.sampler.memory.SMALL", 1)
    wanted = np.unique(np.concatenate([edges, edges[::-1]], 1).T @ [1, 5000])
    simple_graph(edges[:, :9], 5000, True)  # for its imports
    tracemalloc.start()
    graph = simple_graph(edges, 5000, True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(graph.edge_index().numpy().T @ [1, 5000], wanted[wanted % 5001 > 0])
    assert peak < 16 * edges.shape[1]  # which all keys at once would take, beside the graph's 8


def test_random_split_shares_out_the_labelled_nodes():
    y = np.array([0, 1, -1] * 50)
    split = random_split(y, np.random.default_rng(0))
    assert [len(ids) for ids in split] == [60, 20, 20]
    assert sorted(np.concatenate(split)) == np.flatnonzero(y >= 0).tolist()


def test_split_by_class_leaves_every_class_something_to_train_on():
    y = np.repeat(np.arange(5), [200, 51, 50, 15, 1])
    split = split_by_class(y, np.random.default_rng(0))
    counts = [np.bincount(y[ids], minlength=5).tolist() for ids in split]
    assert counts == [[150, 1, 30, 9, 1], [20, 20, 10, 3, 0], [30, 30, 10, 3, 0]]
    assert sorted(np.concatenate(split)) == list(range(len(y)))
