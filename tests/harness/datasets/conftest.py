import pytest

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
