import numpy as np
import pytest
import torch

IDS = [3, 0, 3, 9]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64, torch.int64, torch.uint8, torch.bool])
@pytest.mark.parametrize("shape", [(10,), (10, 3), (10, 2, 50), (10, 0)])
def test_rows_of_any_type_and_shape(check, dtype, shape):
    values = check.tensor(np.random.default_rng(0).integers(0, 99, shape), dtype)
    assert check.gather_error(values, IDS) == check.gather_error(values, []) == 0


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(torch.float32, (10, 300)), (torch.bfloat16, (10, 3)), (torch.int64, (10,)), (torch.bool, (10, 2, 5))],
)
@pytest.mark.parametrize("cached", [[], [9, 3], range(10)])
def test_host_rows_come_from_the_cache_where_it_has_them(check, dtype, shape, cached):
    values = np.random.default_rng(0).integers(-99, 99, shape)
    assert check.read_rows_error(values, cached, IDS, dtype) == check.read_rows_error(values, cached, [], dtype) == 0


def test_strides_gradients_and_types_that_numpy_lacks(check, ops):
    values, ids = check.tensor(np.arange(80).reshape(10, 8)), check.tensor(IDS, torch.int64)
    for form in (values[:, ::2], values.T.contiguous().T, values.bfloat16()):
        assert torch.equal(ops.gather(form, ids, {}), form[ids])
    ops.gather(values.requires_grad_(), ids, {}).sum().backward()
    assert values.grad[:, 0].tolist() == np.bincount(IDS).tolist()


def test_an_id_past_the_end_is_an_error(check, ops):
    if check.device.type != "cpu":
        pytest.skip("on a GPU torch asserts in the kernel, which spoils the process")
    with pytest.raises(IndexError):
        ops.gather(torch.ones(9, 4), torch.tensor(IDS), {})


@pytest.mark.parametrize("keep", [lambda t: t, lambda t: t[5:, ::2], lambda t: t.numpy()[1:], torch.Tensor.detach])
def test_memory_is_used_again_only_once_nothing_refers_to_it(keep):
    from thanos_gnn.kernels.numba_ops import gather

    values, workspace = torch.arange(3.0).repeat_interleave(100).view(3, 100), {}

    def rows(node):
        return gather(values, torch.full((2000,), node), workspace)

    first = rows(1)
    address, kept = first.data_ptr(), keep(first)
    del first
    second = rows(2)
    assert second.data_ptr() != address and (kept == 1).all()
    del kept
    assert rows(0).data_ptr() == address and (second == 2).all()


@pytest.mark.parametrize("size", [0, 5, 100_000])
def test_copies(check, size):
    ids, values = check.tensor(np.arange(2 * size).reshape(2, size), torch.int64), check.tensor(np.arange(size))
    assert check.copies_error([ids, values, ids.T.clone()[::2], values.clone()]) == 0


def test_a_copy_changed_in_place_does_not_disturb_the_gradient_of_another(check, ops):
    first, second = ops.copies([check.tensor([1, 2]), check.tensor([3, 4])], {})
    weight = check.tensor([1, 1]).requires_grad_()
    loss = (first * weight).sum()
    (loss + second.mul_(weight).sum()).backward()
    assert weight.grad.tolist() == [4, 6]
