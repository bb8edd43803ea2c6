import pytest

from thanos_gnn.kernels.backend import get_backend
from thanos_gnn.kernels.check import Checker


@pytest.fixture
def ops(backend, device):
    return get_backend(backend, device)


@pytest.fixture
def check(ops, device):
    return Checker(ops, device)
