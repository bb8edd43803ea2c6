"""For pytest. Where there is no GPU, the tests that ask for one get the simulated GPU, and all others see none."""

from collections.abc import Generator
from importlib.util import find_spec

import pytest
import torch

from tests.simulator import is_simulated, simulated_gpu, take_findings

REAL_GPU = torch.cuda.is_available() and not is_simulated()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: runs on the real GPU if there is one, and else on the simulated one")
    config.addinivalue_line("markers", "simulated: a GPU test that only the simulated GPU can run")


def pytest_itemcollected(item: pytest.Item) -> None:
    if item.get_closest_marker("simulated"):
        item.add_marker("gpu")
        item.add_marker(pytest.mark.skipif(REAL_GPU, reason="needs the simulated GPU, and this one is real"))
    if item.get_closest_marker("gpu") and not _has_triton():
        item.add_marker(pytest.mark.skip(reason="needs Triton"))


def _has_triton() -> bool:
    return find_spec("triton") is not None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """This is no fixture, so that fixtures of every scope are set up with the device."""
    if REAL_GPU or not item.get_closest_marker("gpu") or not _has_triton():
        return (yield)
    with simulated_gpu():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    """A race or a fault fails the test. If it has failed anyway, they are reported beside that."""
    try:
        return (yield)
    finally:
        if is_simulated() and (findings := take_findings()):
            pytest.fail("\n  ".join(["The simulated GPU found:", *findings]))


pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call
