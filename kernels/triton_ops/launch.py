"""How kernels are declared, tiled and started."""

import inspect
import linecache
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from thanos_gnn.kernels.notice import announce_compiling

INTERPRETED = bool(triton.knobs.runtime.interpret)

_OPTIONS = {"enable_fp_fusion": True}
"""Triton's default until 3.10, which 3.9 warns of unless it is asked for."""

_TYPES = {tl.constexpr: "constexpr", tl.float64: "float64", tl.int32: "int32", tl.int64: "int64", int: "int64"}
"""Any other annotation is that of a pointer."""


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


class Kernel(NamedTuple):
    entry: Any
    """What Triton launches. It takes each record as its fields."""
    flatten: Callable[..., tuple[Any, ...]]
    """From the kernel's arguments, but for its constants, to those of `entry`."""


def kernel(*aligned: str) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel, specialised on nothing but its constants, which come last, and the `aligned` pointers.

    Triton would otherwise compile again when a size becomes 1 or a multiple of 16, or a slice moves. It does so for
    the fields of a tuple whatever it is told, and ignores their types. So named tuples go by way of two functions
    that are written here. For a kernel `tick(clock: Clock, step)` they are, less their annotations:

        def flatten(clock, step):
            return (*(clock or (None, 0, None)), step)

        def tick(clock_updates, clock_period, clock_arrivals, step):
            body(None if clock_updates is None else Clock(clock_updates, clock_period, clock_arrivals), step)

    A record may thus be None if its first field is a pointer. Triton inlines the `body`, so records cost a GPU nothing.
    """

    def declare(function: Callable[..., None]) -> Kernel:
        given = {name: parameter.annotation for name, parameter in inspect.signature(function).parameters.items()}
        types: dict[str, Any] = {}
        apart, together = {}, []
        for name, kind in given.items():
            if hasattr(kind, "_fields"):
                fields = {f"{name}_{field}": part for field, part in kind.__annotations__.items()}
                types |= fields
                apart[name] = f"*({name} or {tuple(0 if part in _TYPES else None for part in fields.values())})"
                together.append(f"None if {next(iter(fields))} is None else {kind.__name__}({', '.join(fields)})")
            else:
                types[name] = kind
                together.append(name)
                if kind is not tl.constexpr:
                    apart[name] = name
        parameters = ", ".join(f"{name}: tl.{_TYPES.get(kind, 'tensor')}" for name, kind in types.items())
        scope = function.__globals__ | {"body": triton.jit(function)}
        flatten = _define("flatten", ", ".join(apart), f"return ({', '.join(apart.values())},)", scope)
        entry = _define(function.__name__, parameters, f"body({', '.join(together)})", scope)
        varying = [name for name in types if not name.isupper() and name not in aligned]
        return Kernel(triton.jit(entry, do_not_specialize=varying), flatten)

    return declare


def _define(name: str, parameters: str, statement: str, scope: dict[str, Any]) -> Any:
    """A function of one statement. Triton reads its source through `linecache`."""
    file, lines = f"{scope['__name__']}.{name}", [f"def {name}({parameters}):\n", f"    {statement}\n"]
    linecache.cache[file] = sum(map(len, lines)), None, lines, file
    exec(compile("".join(lines), file, "exec"), scope)
    return scope[name]


def launch(function: Kernel, grid: tuple[int, ...], *args: Any, **constants: Any) -> None:
    """Run a kernel on the device of its first tensor, whichever device is current."""
    if all(grid):
        args = function.flatten(*args)
        # The interpreter computes in NumPy, which would warn about elements that are masked out.
        with np.errstate(all="ignore") if INTERPRETED else torch.cuda.device_of(args[0]):
            function.entry[grid](*args, **constants, **_OPTIONS)


@cache
def registers(most: int) -> dict[str, int]:
    """Launch options that give NVIDIA's assembler a budget of registers a thread."""
    nvidia = not INTERPRETED and triton.runtime.driver.active.get_current_target().backend == "cuda"
    return {"maxnreg": most} if nvidia else {}


def cdiv(count: int, size: int) -> int:
    """`triton.cdiv`, which costs the host microseconds a call."""
    return (count + size - 1) // size


@cache
def feature_tile(limit: int, width: int) -> int:
    """How many of `width` features a program takes at a time."""
    return min(triton.next_power_of_2(max(width, 16)), limit)
