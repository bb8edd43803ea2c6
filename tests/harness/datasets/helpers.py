import pytest
import torch

from thanos_gnn.harness.datasets import load_dataset
from thanos_gnn.harness.errors import UserError


def pairs(dataset):
    return sorted(map(tuple, dataset.graph.edge_index().T.tolist()))


def sizes(dataset):
    return len(dataset.train), len(dataset.val), len(dataset.test)


def assert_same(one, other):
    for field in ("x", "y", "train", "val", "test"):
        torch.testing.assert_close(getattr(one, field), getattr(other, field), rtol=0, atol=0)
    assert one.graph.fingerprint == other.graph.fingerprint
    assert (one.ids, one.classes, one.schema) == (other.ids, other.classes, other.schema)


def assert_well_formed(dataset):
    graph, count = dataset.graph, len(dataset.x)
    assert (graph.num_nodes, graph.indices.dtype, graph.edge_order) == (count, torch.int32, None)
    assert dataset.x.dtype == torch.float32 and dataset.x.is_contiguous()
    assert dataset.y.dtype == (torch.float32 if dataset.multilabel else torch.int64)
    sources, targets = graph.edge_index()
    keys = targets * count + sources
    assert (keys.diff() > 0).all() and (sources != targets).all()
    assert torch.equal(keys, (sources * count + targets).sort().values)
    ids = torch.cat([dataset.train, dataset.val, dataset.test])
    assert ids.dtype == torch.int64 and len(ids.unique()) == len(ids) and min(sizes(dataset)) > 0
    assert dataset.y[ids].min() >= 0 and dataset.y.max() < dataset.num_classes


def refusal(name, root="unused", **options):
    with pytest.raises(UserError) as caught:
        load_dataset(str(name), root, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def written(folder, **tables):
    """The folder, with each table as a CSV file."""
    for stem, text in tables.items():
        (folder / f"{stem}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(folder)
