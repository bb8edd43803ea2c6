import numpy as np
import pytest
import torch

from thanos_gnn.kernels.types import UNSEEN


def test_nodes_are_numbered_in_order_of_first_appearance(check, ops):
    table = check.tensor([UNSEEN, UNSEEN, 0, UNSEEN, UNSEEN], torch.int32)
    local, new = ops.relabel(check.tensor([4, 2, -1, 0, 4, 1], torch.int64), table, 3, False)
    assert (local.tolist(), new.tolist()) == ([3, 0, -1, 4, 3, 5], [4, 0, 1])
    assert table.tolist() == [4, 5, 0, UNSEEN, 3]


@pytest.mark.parametrize(("size", "num_nodes"), [(1, 5), (100, 10), (1025, 10_000), (9000, 3000)])
def test_random_ids(check, size, num_nodes):
    random = np.random.default_rng(size)
    known = random.permutation(num_nodes)[: num_nodes // 5].tolist()
    ids = np.where(random.random(size) < 0.1, -1, random.integers(0, num_nodes, size))
    assert check.relabel_error(ids, known, num_nodes) == 0


@pytest.mark.parametrize("known", [[], [2, 0]])
@pytest.mark.parametrize("ids", [[], [-1, -1], [0, 2, 0], [1] * 300])
def test_few_or_no_new_nodes(check, ids, known):
    assert check.relabel_error(ids, known, 3) == 0
