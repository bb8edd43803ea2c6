import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.simulator.plugin"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ON_GPU = [pytest.param((backend, "cuda"), marks=pytest.mark.gpu) for backend in ("triton", "torch")]
TARGETS = [("numba", "cpu"), ("torch", "cpu"), *ON_GPU]


def pytest_collection_modifyitems(items):
    """Compiling for GPUs takes a third of the time, so it starts first and the other worker never waits for it."""
    items.sort(key=lambda item: item.path.name != "test_triton_compile.py")


@pytest.fixture(params=TARGETS, ids="-".join)
def target(request):
    return request.param


@pytest.fixture
def backend(target):
    """The name of each back end in turn. Where there is no GPU, `cuda` is the simulated one."""
    return target[0]


@pytest.fixture
def device(target):
    """The device that `backend` runs on."""
    return torch.device(target[1])


@pytest.fixture(scope="session")
def data_root():
    """A folder of real graphs in the layout of docs/datasets.md."""
    if "THANOS_TEST_DATA" not in os.environ:
        pytest.skip("set THANOS_TEST_DATA to a data root to test on real graphs")
    return Path(os.environ["THANOS_TEST_DATA"])
