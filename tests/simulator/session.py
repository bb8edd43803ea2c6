"""Turning the simulated GPU on, for this process and the Python processes that it starts."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import torch

from tests.simulator import findings, machine
from tests.simulator.device import NAME, pretend_device

STARTUP = Path(__file__).with_name("startup")
PREFIX = "THANOS_SIMULATOR_PREFIX"
"""Names the Python environment whose processes get the simulated GPU from startup/sitecustomize.py."""

_until_exit = ExitStack()


def is_simulated() -> bool:
    """Whether the device `cuda` is the simulated one, at this moment."""
    return torch.cuda.is_available() and torch.cuda.get_device_name() == NAME


@contextmanager
def simulated_gpu() -> Iterator[None]:
    """Call `take_findings` before the block ends, to learn of races and faults."""
    if is_simulated():
        yield
        return
    if torch.cuda.is_available():
        raise RuntimeError("the simulated GPU cannot run beside a real one; hide that with CUDA_VISIBLE_DEVICES=")
    path = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
    with (
        findings.new_log() as log,
        patch.dict(os.environ, log | {PREFIX: sys.prefix, "PYTHONPATH": path}),
        _turned_on(),
    ):
        yield


def join_parent() -> None:
    """In a child process, which keeps the device until it ends and writes to its parent's log."""
    _until_exit.enter_context(_turned_on())


@contextmanager
def _turned_on() -> Iterator[None]:
    import triton  # only here, since the tests that need no GPU also run without Triton

    from tests.simulator.driver import Driver

    if triton.knobs.runtime.interpret:
        raise RuntimeError("the simulated GPU runs compiled kernels; unset TRITON_INTERPRET")
    triton.runtime.driver.set_active(Driver())  # it stays, for Triton to unload its kernels with
    machine.reseed()
    with pretend_device():
        yield
