"""A Triton driver for the simulated GPU. Triton compiles for an H100 as usual, and the launcher runs the PTX."""

import re
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import get_cache_manager

from tests.simulator.device import submit
from tests.simulator.machine import LoadedKernel, extent_of
from tests.simulator.ptx import decode
from tests.simulator.timing_model import RESERVED_SHARED_BYTES, SHARED_BYTES, resident_programs

H100 = GPUTarget("cuda", 90, 32)
_MOST_THREADS = 1024
_SCRATCH_POINTERS = 2
"""Triton adds them to every kernel's parameters."""
_FORMATS = {"fp32": "f", "fp64": "d", "i32": "i", "i64": "q", "u32": "I", "u64": "Q", "u1": "B"}


class Resources(NamedTuple):
    registers: int
    """Of a thread."""
    spilled_bytes: int


def resources(cubin: bytes) -> Resources:
    """What NVIDIA's assembler gave a kernel."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack, local = map(int, re.findall(r"REG:(\d+) STACK:(\d+) .*LOCAL:(\d+)", usage)[0])
    return Resources(registers, stack + local)


class Launcher:
    """Triton makes one for each compiled kernel, whose PTX and binary are then in its cache."""

    def __init__(self, source: Any, metadata: Any) -> None:
        compiled = get_cache_manager(metadata.hash)
        ptx, cubin = (Path(compiled.get_file(f"{metadata.name}.{suffix}")) for suffix in ("ptx", "cubin"))
        warps, shared_bytes = metadata.num_warps, metadata.shared
        resident = cache(lambda: resident_programs(resources(cubin.read_bytes()).registers, warps, shared_bytes))
        self.kernel = LoadedKernel(metadata.name, decode(ptx.read_text()), warps, shared_bytes, resident)
        self.signature = source.signature

    def __call__(self, x: int, y: int, z: int, *arguments: Any) -> None:
        """The kernel's own arguments come last, after the stream, the handles and the hooks."""
        parameters, tensors = [], []
        for name, kind, value in _flatten(self.signature, self.signature.values(), arguments[-len(self.signature) :]):
            if kind.startswith("*"):
                tensors.append((name, value))
                parameters.append(value.data_ptr())
            else:
                parameters.append(int.from_bytes(struct.pack(f"<{_FORMATS[kind]}", value), "little"))
        parameters += [0] * _SCRATCH_POINTERS
        assert len(parameters) == self.kernel.decoded.num_parameters, "this Triton passes arguments in another way"
        extents = [extent_of(tensor) for _, tensor in tensors]
        submit(self.kernel.name, tensors, partial(self.kernel.run, (x, y, z), parameters, extents))


def _flatten(names: Iterable[str], kinds: Iterable[Any], values: Iterable[Any]) -> Iterator[tuple[str, str, Any]]:
    for name, kind, value in zip(names, kinds, values, strict=True):
        if isinstance(kind, tuple):
            yield from _flatten([f"{name}[{place}]" for place in range(len(kind))], kind, value)
        elif kind != "constexpr":
            yield name, kind, value


class _Utilities:
    def get_device_properties(self, device: int) -> dict[str, int]:
        return {"max_shared_mem": SHARED_BYTES - RESERVED_SHARED_BYTES}

    def load_binary(self, name: str, *_: Any) -> tuple[str, str, int, int, int]:
        """The handles of a module and a function, registers, spills and the most threads. No binary is run."""
        return name, name, 0, 0, _MOST_THREADS

    def unload_module(self, module: str) -> None:
        pass


class Driver:
    launcher_cls = Launcher
    utils = _Utilities()

    def get_current_target(self) -> GPUTarget:
        return H100

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0
