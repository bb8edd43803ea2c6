import pytest
import torch

from thanos_gnn.kernels import torch_ops
from thanos_gnn.kernels.backend import OPERATIONS
from thanos_gnn.kernels.check import check_kernels, relative_error
from thanos_gnn.kernels.types import SHIFT, WINDOW

CPU = torch.device("cpu")


def rerouted(request, column, value):
    """With one column of its routes overwritten."""
    if (routes := request.routes) is None:
        return request
    return request._replace(routes=routes._replace(table=routes.table.index_fill(3, torch.tensor(column), value)))


# An operation, and a wrong kernel made from the right one.
FAULTS = [
    ("uniforms", lambda right, *a: right(*a).float().double()),
    ("exp3m_probabilities", lambda right, w, indptr, k, gamma: right(w, indptr, k, gamma * 1.001)),
    ("exp3m_probabilities", lambda right, *a: right(*a) * (1 - 1e-6)),
    ("depround", lambda right, probs, indptr, uniforms: right(probs, indptr, 1 - uniforms)),
    ("update_weights", lambda right, w, arms, r, p, capped, eta: right(w, arms, r, p, capped & False, eta)),
    ("summarize", lambda right, indptr, weights: right(indptr[:-1], weights)),
    ("draw", lambda right, *a: right(*a[:-1], a[-1] + 1)),
    ("draw", lambda right, indptr, indices, weights, *a: right(indptr, indices, None, *a)),
    ("draw", lambda right, *a: right(*a)._replace(probs=right(*a).probs * 0.999)),
    ("update_policy", lambda right, *a: right(*a[:4], torch.inf, *a[5:])),
    ("update_policy", lambda right, i, w, *a: right(i, w._replace(summaries=w.summaries.clone()), *a)),
    ("update_policy", lambda right, *a: right(*a[:6])),
    ("update_policy", lambda right, *a: right(*a[:7])),
    ("expand", lambda right, graph, weights, *a: right(graph, None, *a)),
    ("expand", lambda right, g, w, gamma, request, *a: right(g, w, gamma, request._replace(until=None), *a)),
    ("expand", lambda right, g, w, gamma, request, *a: right(g, w, gamma, request._replace(excluded=None), *a)),
    ("expand", lambda right, g, w, gamma, request, *a: right(g, w, gamma, request._replace(routes=None), *a)),
    ("expand", lambda right, g, w, gamma, request, *a: right(g, w, gamma, rerouted(request, SHIFT, 0), *a)),
    ("expand", lambda right, g, w, gamma, request, *a: right(g, w, gamma, rerouted(request, WINDOW, 10**6), *a)),
    ("expand", lambda right, *a: [found._replace(rows=found.nodes[: len(found.rows)]) for found in right(*a)]),
    ("expand", lambda right, *a: right(*a[:4], a[4]._replace(stream=a[4].stream.clone()), a[5])),
    ("split_types", lambda right, ids, starts, sizes: right(ids, starts.unique(), sizes)),
    ("split_types", lambda right, *a: right(*a)._replace(ranks=right(*a).order)),
    ("split_edges", lambda right, *a: right(*a[:3], [part._replace(first_node=0) for part in a[3]])),
    ("gather", lambda right, values, ids, workspace: right(values, ids.flip(0), workspace)),
    ("copies", lambda right, tensors, workspace: list(tensors)),
    ("thanos_reward", lambda right, *a: right(*a[:-1], False)),
    ("aggregate", lambda right, x, rowptr, sources, weight: right(x, rowptr, sources.abs(), weight)),
    ("aggregate_grad_x", lambda right, *a: right(*a) * torch.nan),
    ("aggregate_grad_weight", lambda right, *a: right(*a)[:-1]),
    ("read_rows", lambda right, host, cache, places, ids: right(host, cache[:0], places[:0], ids)),
]


def test_every_operation_of_a_back_end_passes(backend, device):
    comparisons = check_kernels(device, backend)
    assert {(c.backend, c.operation) for c in comparisons} == {(backend, name) for name in OPERATIONS}
    assert [c for c in comparisons if not c.ok] == []


def test_by_default_every_back_end_that_can_run_is_checked():
    assert {c.backend for c in check_kernels(CPU)} == {"numba", "torch"}


def test_a_named_back_end_that_cannot_run_is_refused():
    with pytest.raises(ValueError, match="needs a GPU"):
        check_kernels(CPU, "triton")


@pytest.mark.parametrize(("operation", "wrong"), FAULTS, ids=[name for name, _ in FAULTS])
def test_a_wrong_kernel_is_caught_and_no_other(monkeypatch, operation, wrong):
    right = getattr(torch_ops, operation)
    monkeypatch.setattr(torch_ops, operation, lambda *arguments: wrong(right, *arguments))
    (failure,) = [c for c in check_kernels(CPU, "torch") if not c.ok]
    assert failure.operation == operation
    assert failure.note == "" or failure.note.startswith("Mismatch: ")


def test_a_kernel_that_raises_is_reported_in_one_line(monkeypatch):
    def broken(*arguments):
        raise RuntimeError("cannot compile\nfor this device")

    monkeypatch.setattr(torch_ops, "draw", broken)
    (failure,) = [c for c in check_kernels(CPU, "torch") if not c.ok]
    assert failure.note == "RuntimeError: cannot compile for this device"


def test_relative_error():
    actual = torch.tensor([1.5, 0.25, -torch.inf])
    assert relative_error(actual, [2, 0.25, -torch.inf], floor=1e-9) == 0.25
    assert relative_error(actual, [1.5, 0, -torch.inf], floor=2) == 0.125
    assert relative_error(actual, [1.5, 0.25, 0], floor=1) == torch.inf
