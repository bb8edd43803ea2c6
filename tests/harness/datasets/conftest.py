import pytest

from tests.harness.datasets.helpers import written
from tests.harness.datasets.tables import EDGES, NODES, read
from thanos_gnn.harness.datasets import download


@pytest.fixture(autouse=True)
def served(monkeypatch):
    """Stands in for the network: maps each address that answers to its bytes."""
    files = {}

    def fake(url, path):
        if url not in files:
            path.write_bytes(b"half a fi")
            raise OSError("offline")
        path.write_bytes(files[url])

    monkeypatch.setattr(download, "download", fake)
    return files


@pytest.fixture
def folder(tmp_path_factory):
    def write(nodes=NODES, edges=EDGES):
        tables = {stem: own for stem, own in (("nodes", nodes), ("edges", edges)) if own is not None}
        texts = {stem: own if isinstance(own, str) else own.to_csv(index=False) for stem, own in tables.items()}
        return written(tmp_path_factory.mktemp("graph"), **texts)

    return write


@pytest.fixture
def load(folder):
    return lambda nodes=NODES, edges=EDGES, **options: read(folder(nodes, edges), **options)
