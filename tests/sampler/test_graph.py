import numpy as np
import pytest
import torch
from scipy.sparse import csc_array

from tests.graphs import random_edges
from thanos_gnn.sampler import Graph


def test_rows_hold_the_sources_of_incoming_edges_and_nothing_is_merged():
    graph = Graph.from_edge_index([[2, 0, 2, 1], [1, 2, 1, 1]], num_nodes=4)
    assert graph.indptr.tolist() == [0, 0, 3, 4, 4]
    assert graph.indices.tolist() == [2, 2, 1, 0]
    assert graph.degrees.tolist() == [0, 3, 1, 0]


def test_edges_come_back_in_the_callers_order():
    edges = random_edges()
    assert torch.equal(Graph.from_edge_index(edges).edge_index(), edges)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_from_csc_does_not_copy(dtype):
    indptr, indices = torch.tensor([0, 1, 2], dtype=dtype), torch.tensor([1, 0], dtype=dtype)
    graph = Graph.from_csc(indptr, indices)
    assert (graph.indptr.data_ptr(), graph.indices.data_ptr()) == (indptr.data_ptr(), indices.data_ptr())


@pytest.mark.parametrize("form", [np.asarray, torch.from_numpy], ids=["array", "tensor"])
def test_editing_scipys_arrays_after_from_csc_has_no_effect(form):
    matrix = csc_array(np.ones((4, 4)))
    graph = Graph.from_csc(form(matrix.indptr), form(matrix.indices))
    matrix.indices[:], matrix.indptr[1:] = 10**9, 10**9
    assert graph.indptr.tolist() == [0, 4, 8, 12, 16] and graph.indices.tolist() == [0, 1, 2, 3] * 4


def test_from_csc_copies_a_tensor_that_counts_no_changes():
    with torch.inference_mode():
        graph = Graph.from_csc([0, 1], indices := torch.tensor([0]))
        indices.fill_(10**9)
    assert graph.indices.tolist() == [0]


def test_the_fingerprint_follows_the_rows_and_not_their_type():
    graph = Graph.from_edge_index(random_edges())
    assert graph.fingerprint == Graph.from_csc(graph.indptr.int(), graph.indices.long()).fingerprint
    assert graph.fingerprint != Graph.from_csc(graph.indptr, graph.indices.flip(0)).fingerprint


@pytest.mark.parametrize(
    ("make", "error", "names"),
    [
        (lambda: Graph.from_edge_index([[0, -1], [1, 1]]), ValueError, "-1"),
        (lambda: Graph.from_edge_index([[0, 9], [1, 1]], 5), ValueError, "9"),
        (lambda: Graph.from_edge_index([[0.5], [1.0]]), TypeError, "0.5"),
        (lambda: Graph.from_edge_index(np.zeros((3, 2), int)), ValueError, r"\[3, 2\]"),
        (lambda: Graph.from_csc([0, 2, 1, 2], [0, 1]), ValueError, "never decrease"),
        (lambda: Graph.from_csc([0, 3], [0, 0]), ValueError, "0 to 2"),
        (lambda: Graph.from_csc([0, 1], [4]), ValueError, "4"),
        (lambda: Graph.from_sparse(torch.eye(2)), TypeError, "sparse"),
    ],
)
def test_a_bad_graph_is_refused_by_its_value(make, error, names):
    with pytest.raises(error, match=names):
        make()
