"""Runs a decoded kernel, and reports its races, its fault and its time."""

import ctypes
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
from torch import Tensor

from tests.simulator import library
from tests.simulator.findings import add_finding
from tests.simulator.ptx import Kernel
from tests.simulator.timing_model import Timing, bounds

SEED = "THANOS_SIMULATOR_SEED"
# In the order of `FaultKind` and `Between` in cpp/launch.h.
_FAULTS = (
    None,
    "an access outside its tensors",
    "a misaligned access",
    "an access outside shared memory",
    "lanes that wait at different barriers",
    "a warp that does not end",
    "a trap",
    "an instruction that is not simulated",
)
_BETWEEN = "lanes of a warp", "warps of a program", "programs"


class Fault(RuntimeError):
    """A kernel did what a GPU would refuse, or hang on."""


@dataclass
class Settings:
    seed: int = 0
    """Of the latest launch. It picks the order of programs and warps."""
    most_steps: int = 2 * 10**9
    """A warp that runs more instructions is taken to hang."""
    finds_races: bool = True
    timings: list[Timing] | None = None
    interruption: tuple[library.Extent, Callable[[], Any]] | None = None


settings = Settings()


def reseed() -> None:
    settings.seed = int(os.environ.get(SEED, 0))


def unchecked() -> AbstractContextManager[Any]:
    """Run programs in order and look for no races, which is faster. Faults are still found."""
    return patch.object(settings, "finds_races", False)


@contextmanager
def timing() -> Iterator[list[Timing]]:
    """Yields a list, which gets the simulated time of every launch of a Triton kernel, replayed ones included."""
    timings: list[Timing] = []
    with unchecked(), patch.object(settings, "timings", timings):
        yield timings


def after_first_load(tensor: Tensor, action: Callable[[], Any]) -> AbstractContextManager[Any]:
    """Call `action` in the middle of each launch, once a warp has read from `tensor`, as another stream might act."""
    return patch.object(settings, "interruption", (extent_of(tensor), action))


def extent_of(tensor: Tensor) -> library.Extent:
    start = tensor.data_ptr()
    if tensor.numel() == 0:
        return library.Extent(start, start)
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return library.Extent(start, start + (last + 1) * tensor.element_size())


@dataclass
class LoadedKernel:
    name: str
    decoded: Kernel
    warps: int
    shared_bytes: int
    resident_programs: Callable[[], int]

    def run(self, grid: tuple[int, int, int], parameters: list[int], tensors: list[library.Extent]) -> None:
        """`parameters` has the bits of each argument, and `tensors` all the memory that the kernel may touch."""
        if max(grid[1:]) > 65_535 or grid[0] >= 2**31:
            self._fail(f"CUDA refuses the grid {grid}")
        if not all(grid):
            return
        decoded, constants = self.decoded, parameters + self.decoded.literals
        cycles_by_program = np.zeros(grid[0] * grid[1] * grid[2], np.float32)
        cycles_by_instruction = np.zeros(len(decoded.code))
        settings.seed += 1
        launch = library.Launch(
            code=decoded.code.ctypes.data,
            constants=(ctypes.c_uint64 * len(constants))(*constants),
            tensors=(library.Extent * len(tensors))(*tensors),
            num_constants=len(constants),
            num_tensors=len(tensors),
            num_registers=decoded.num_registers,
            grid=grid,
            warps=self.warps,
            shared_bytes=self.shared_bytes,
            seed=settings.seed,
            most_steps=settings.most_steps,
            finds_races=settings.finds_races,
            keeps_time=settings.timings is not None,
            cycles_by_program=cycles_by_program.ctypes.data,
            cycles_by_instruction=cycles_by_instruction.ctypes.data,
        )
        if settings.interruption is not None:
            launch.watched, action = settings.interruption
            launch.after_load = library.Callback(action)
        library.load().run(ctypes.byref(launch))

        for race in launch.races[: launch.num_races]:
            first, second = decoded.lines[race.first_line], decoded.lines[race.second_line]
            add_finding(f"{self.name}: a race of {first} and {second}, between {_BETWEEN[race.between]}")
        if (fault := launch.fault).kind:
            address = f" (address {fault.address:#x})" if fault.address else ""
            self._fail(f"{_FAULTS[fault.kind]} at {decoded.lines[fault.line]}{address}")
        if settings.timings is not None:
            by_line = np.bincount(decoded.line_numbers, cycles_by_instruction, len(decoded.lines)).tolist()
            limits = bounds(launch.totals, cycles_by_program.tolist(), self.resident_programs())
            lines = Counter(dict(zip(decoded.lines, by_line, strict=True)))
            settings.timings.append(Timing(self.name, launch.totals.instructions, limits, lines))

    def _fail(self, cause: str) -> None:
        add_finding(finding := f"{self.name}: {cause}")
        raise Fault(finding)
