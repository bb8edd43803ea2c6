"""How kernels are declared, tiled and started."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
import triton

from thanos_gnn.kernels.notice import announce_compiling

INTERPRETED = bool(triton.knobs.runtime.interpret)

_OPTIONS = {"enable_fp_fusion": True}
"""Triton's default until 3.10, which 3.9 warns of unless it is asked for."""


def _listen(other: Callable[..., None] | None) -> Callable[..., None]:
    """Triton has one listener, so any `other` is passed on. It is called once the first kernel is compiled."""

    def listener(**report: Any) -> None:
        function = getattr(report["src"], "fn", None)
        if not report["cache_hit"] and getattr(function, "__module__", "").startswith(__package__):
            announce_compiling("Triton")
        if other is not None:
            other(**report)

    return listener


triton.knobs.compilation.listener = _listen(triton.knobs.compilation.listener)


def kernel(*aligned: str) -> Callable[[Callable[..., None]], Any]:
    """`triton.jit` for an entry point, specialised on nothing but its constants and the `aligned` pointers.

    Triton would otherwise compile again when a size becomes 1 or a multiple of 16, or a slice moves.
    """

    def declare(function: Callable[..., None]) -> Any:
        names = inspect.signature(function).parameters
        varying = [name for name in names if not name.isupper() and name not in aligned]
        return triton.jit(function, do_not_specialize=varying)

    return declare


def launch(function: Any, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
    """Run a kernel on the device of its first argument, whichever device is current."""
    if all(grid):
        # The interpreter computes in NumPy, which would warn about lanes that are masked out.
        with np.errstate(all="ignore") if INTERPRETED else torch.cuda.device_of(args[0]):
            function[grid](*args, **constants, **_OPTIONS)


@cache
def registers(most: int) -> dict[str, int]:
    """Launch options that give NVIDIA's assembler a budget of registers a thread."""
    nvidia = not INTERPRETED and triton.runtime.driver.active.get_current_target().backend == "cuda"
    return {"maxnreg": most} if nvidia else {}


def feature_tile(limit: int, width: int) -> int:
    """How many of `width` features a program takes at a time."""
    return min(triton.next_power_of_2(max(width, 16)), limit)
