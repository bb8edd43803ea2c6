import numpy as np
import pytest
import torch

from thanos_gnn.kernels.aggregate import aggregate
from thanos_gnn.kernels.check import TOLERANCE

each_operation = pytest.mark.parametrize("operation", ["aggregate", "aggregate_grad_x", "aggregate_grad_weight"])


@each_operation
@pytest.mark.parametrize(
    ("heads", "features", "dtype"),
    [
        (1, 1, torch.int64),
        (1, 47, torch.int32),
        (3, 5, torch.int64),
        (4, 64, torch.int32),
        (1, 1100, torch.int64),
    ],
)
def test_rows_of_any_length_with_padding(check, operation, heads, features, dtype):
    random = np.random.default_rng(0)
    sources = [random.integers(-1, 9, degree) for degree in (0, 1, 3, 0, 17, 260, 2)] + [[-1, -1], []]
    x = random.normal(size=(11, heads, features))
    assert check.aggregate_error(operation, x, sources, dtype) <= TOLERANCE


@each_operation
def test_padding_reads_no_node(check, operation):
    x = np.ones((3, 2, 4))
    x[[0, 2]] = np.nan
    assert check.aggregate_error(operation, x, [[1, -1], [-1]]) <= TOLERANCE


@each_operation
@pytest.mark.parametrize(("num_sources", "sources"), [(0, []), (2, []), (2, [[], []])])
def test_no_edges(check, operation, num_sources, sources):
    assert check.aggregate_error(operation, np.ones((num_sources, 2, 3)), sources) == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("learn_weight", [False, True])
def test_autograd_on_strided_inputs(check, ops, dtype, learn_weight):
    x = check.tensor([[1, 2, 3], [4, 5, 6]], dtype).requires_grad_()
    weight = check.tensor([[2], [3], [7], [-1]]).requires_grad_(learn_weight)
    sources, rowptr = check.pack([[0, 2, -1], [2]], torch.int64)
    out = aggregate(x.T[:, None], weight, rowptr, sources, ops)
    assert out.dtype == dtype and out.tolist() == [[[11, 26]], [[-3, -6]]]
    out.sum().backward()
    assert x.grad.tolist() == [[2, 0, 2], [2, 0, 2]]
    assert weight.grad.tolist() == [[5], [9], [0], [9]] if learn_weight else weight.grad is None
