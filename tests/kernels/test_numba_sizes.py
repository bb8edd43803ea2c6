"""The paths that Numba's kernels take only from some size up."""

import importlib

import numpy as np
import pytest
import torch

from thanos_gnn.kernels import numba_ops, torch_ops


def random_ids(bound, count):
    return torch.from_numpy(np.random.default_rng(0).integers(0, bound, count))


@pytest.mark.parametrize("width", [16, 100, 101, 2000])
def test_rows_that_are_written_past_the_cache(monkeypatch, width):
    monkeypatch.setattr(importlib.import_module("thanos_gnn.kernels.numba_ops.gather"), "_PAST_CACHE", 0)
    values, ids = torch.arange(50.0 * width).view(50, width), random_ids(50, 300)
    assert torch.equal(numba_ops.gather(values, ids, {}), values[ids])


@pytest.mark.parametrize(("dtype", "shape"), [(torch.int64, ()), (torch.float64, (1,)), (torch.float32, (2,))])
def test_many_labels(dtype, shape):
    values, ids = random_ids(999, (50, *shape)).to(dtype), random_ids(50, 5000)
    assert torch.equal(numba_ops.gather(values, ids, {}), values[ids])


@pytest.mark.parametrize("bad", [-1, 50, 2**40])
@pytest.mark.parametrize("shape", [(50,), (50, 20)])
def test_one_bad_id_among_many_is_an_error(shape, bad):
    ids = random_ids(50, 5000)
    ids[4321] = bad
    with pytest.raises((IndexError, RuntimeError), match=r"range|bounds"):
        numba_ops.gather(torch.zeros(shape, dtype=torch.int64), ids, {})


@pytest.mark.parametrize("types", [1, 9, 24, 25, 300])
def test_long_hops_are_split_into_few_types_or_many(types):
    starts = torch.cat([torch.tensor([0]), random_ids(100, types - 1).sort().values, torch.tensor([100])])
    sizes = [[3, 1500, 0], [0, 0, 0], [512, 1, 513]]
    ids = random_ids(100, sum(map(sum, sizes)))
    torch.testing.assert_close(numba_ops.split_types(ids, starts, sizes), torch_ops.split_types(ids, starts, sizes))
