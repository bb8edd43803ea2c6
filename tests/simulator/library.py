"""Builds cpp/ into a shared library, and mirrors the structures of cpp/launch.h."""

import ctypes
import hashlib
import shutil
import subprocess
from ctypes import c_int64, c_uint64, c_void_p
from functools import cache
from pathlib import Path

from filelock import FileLock

SOURCES = Path(__file__).with_name("cpp")
BUILD = Path(__file__).parents[2] / "build" / "simulator"
_FLAGS = [
    *("-std=c++17", "-O3", "-march=native", "-shared", "-fPIC"),
    *("-ffp-contract=off", "-fno-math-errno", "-fwrapv", "-fno-strict-aliasing"),
]
_MOST_RACES = 64

Callback = ctypes.CFUNCTYPE(None)


def _integers(*names: str) -> list[tuple[str, type[c_int64]]]:
    return [(name, c_int64) for name in names]


class Extent(ctypes.Structure):
    _fields_ = (("start", c_uint64), ("end", c_uint64))


class _Fault(ctypes.Structure):
    _fields_ = (*_integers("kind", "line"), ("address", c_uint64))


class _Race(ctypes.Structure):
    _fields_ = _integers("between", "first_line", "second_line")


class _Totals(ctypes.Structure):
    _fields_ = _integers("instructions", "issue_tenths", "l2_sectors", "dram_sectors", "atomics")


class Launch(ctypes.Structure):
    _fields_ = (
        ("code", c_void_p),
        ("constants", ctypes.POINTER(c_uint64)),
        ("tensors", ctypes.POINTER(Extent)),
        *_integers("num_constants", "num_tensors", "num_registers"),
        ("grid", c_int64 * 3),
        *_integers("warps", "shared_bytes", "seed", "most_steps", "finds_races", "keeps_time"),
        ("watched", Extent),
        ("after_load", Callback),
        ("cycles_by_program", c_void_p),
        ("cycles_by_instruction", c_void_p),
        ("totals", _Totals),
        ("fault", _Fault),
        ("num_races", c_int64),
        ("races", _Race * _MOST_RACES),
    )


@cache
def load() -> ctypes.PyDLL:
    """It keeps the GIL while it runs, so that the launches of two threads take turns, as on one stream."""
    digest = hashlib.sha256(" ".join(_FLAGS).encode())
    for source in sorted(SOURCES.iterdir()):
        digest.update(source.read_bytes())
    path = BUILD / f"{digest.hexdigest()[:16]}.so"
    BUILD.mkdir(parents=True, exist_ok=True)
    with FileLock(BUILD / "lock"):
        if not path.exists():
            _compile(path)
    return ctypes.PyDLL(str(path))


def _compile(path: Path) -> None:
    if shutil.which("g++") is None:
        raise RuntimeError(
            "the simulated GPU is built with g++ 12 or later, and none is on the PATH; "
            "install it, or leave out the tests that need a GPU with `pytest -m 'not gpu'`"
        )
    unfinished = path.with_suffix(".tmp")
    subprocess.run(["g++", *_FLAGS, str(SOURCES / "scheduler.cpp"), "-o", str(unfinished)], check=True)
    unfinished.replace(path)
