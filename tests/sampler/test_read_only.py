"""A write to memory that is mapped read-only would end the process, so it is refused."""

import copy
import errno
import operator
import pickle

import numpy as np
import pytest
import torch

from tests.graphs import converted, planted
from thanos_gnn.harness.datasets import load_dataset
from thanos_gnn.models import GCN, History
from thanos_gnn.sampler import Features, Graph, UniformSampler

X = torch.from_numpy(planted()["x"])
WRITES = {
    "/=": lambda x: operator.itruediv(x, 2),
    "**=": lambda x: operator.ipow(x, 2),
    "|=": lambda x: operator.ior(x.view(torch.int32), 1),
    "item": lambda x: operator.setitem(x, 0, 1),
    "view": lambda x: x[2:].T[0].zero_(),
    "data": lambda x: x.detach().data.copy_(X),
    "part": lambda x: x.split(7)[1].add_(1),
    "row": lambda x: next(iter(x)).add_(1),
    "out": lambda x: torch.add(X, 1, out=x),
    "inplace": lambda x: torch.nn.functional.relu(x, True),
    "init": torch.nn.init.normal_,
    "foreach": lambda x: torch._foreach_add_([X.clone(), x], 1),
    "operation": lambda x: torch.ops.aten.add_.Tensor(x, X),
    "numpy": lambda x: x.numpy().fill(0),
    "array": lambda x: np.asarray(x).fill(0),
}


@pytest.fixture
def features(tmp_path):
    np.save(tmp_path / "x.npy", X.numpy())
    return Features(np.load(tmp_path / "x.npy", mmap_mode="r"), "cpu")


@pytest.mark.parametrize("write", WRITES)
def test_every_kind_of_write_is_refused(features, write):
    with pytest.raises(ValueError, match="read-only"):
        WRITES[write](features.x)
    assert torch.equal(features.read(range(300)), X)


def test_it_reads_as_a_tensor_and_its_copies_may_change(features):
    x = features.x
    for made in (x + 0, x[torch.arange(300)], x.clone(), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert type(made) is torch.Tensor and torch.equal(made.mul_(2), 2 * X)
    assert torch.equal(torch.zeros_like(X).copy_(x), X) and torch.equal(copy.deepcopy(features).read([3]), X[3:4])
    features.x = x / 2
    assert torch.equal(features.read([3]), X[3:4] / 2)


def test_a_copy_of_the_features_holds_them_once_and_reads_its_own_changes(features):
    pickled = pickle.dumps(features)
    assert len(pickled) < 1.5 * X.nbytes
    for made in (copy.deepcopy(features), pickle.loads(pickled)):
        made.x[3] = 7
        assert made.read([3]).eq(7).all() and torch.equal(features.read([3]), X[3:4])


def test_a_folder_that_is_too_large_for_a_private_map(tmp_path, monkeypatch):
    def load(file, mmap_mode, load=np.load):
        if mmap_mode == "c":
            raise OSError(errno.ENOMEM, "Cannot allocate memory")
        return load(file, mmap_mode)

    def run(x, graph):
        batch = UniformSampler(graph, seed=0).sample(range(9))
        return model.inference(x, graph), model(Features(x, "cpu").read(batch.nodes), batch, history=History(graph))

    folder, model = converted(tmp_path), GCN(8, 4, 2, 3)
    expected = run(load_dataset(str(folder), folder).x, Graph.open(folder))
    monkeypatch.setattr(np, "load", load)
    dataset = load_dataset(str(folder), folder)
    for values in (dataset.x, dataset.graph.indices):
        with pytest.raises(ValueError, match="read-only"):
            values.zero_()
    torch.testing.assert_close(run(dataset.x, dataset.graph), expected)
