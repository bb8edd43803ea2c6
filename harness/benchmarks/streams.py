"""What is timed, and how: a case's work is an endless stream, and a timing is the mean over a turn of it.

Peers' interpreters load this file too, so it needs nothing but torch and NumPy.
"""

import math
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch

from thanos_gnn.harness.benchmarks.serve import Unsupported, mount

UNCOUNTED = math.nan

Stream = Iterator[tuple[float, float, int | Fraction]]
"""Each step yields the nodes, the edges and the amount of what it did: so many batches or calls, or a share of an
epoch. It leaves nothing drawn ahead, so a turn pays for just what it counts."""


class Turn(NamedTuple):
    """Totals over consecutive steps of a stream."""

    seconds: float
    amount: float
    nodes: float
    edges: float


def by_clock(stream: Stream, device: torch.device, amount: int, seconds: float) -> list[Turn]:
    """Time that `amount`, or less once `seconds` have passed, until the device has finished it."""
    done: int | Fraction = 0
    nodes = edges = 0.0
    start = time.perf_counter()
    for more_nodes, more_edges, more in stream:
        done, nodes, edges = done + more, nodes + more_nodes, edges + more_edges
        if done >= amount or time.perf_counter() - start > seconds:
            break
    getattr(torch, device.type).synchronize()  # a peer's torch may be older than `torch.accelerator`
    return [Turn(time.perf_counter() - start, float(done), nodes, edges)]


class Work(NamedTuple):
    """What a case's job returns, if a bare `Stream` is not enough."""

    stream: Stream
    figures: Callable[[], dict[str, Any]] = dict
    """Asked after the last turn. It may give `seconds` too, in place of the timings."""
    timer: Callable[[Stream, torch.device, int, float], list[Turn]] = by_clock


Job = Callable[..., Stream | Work]
"""Sets work up, outside the timing."""


def once(function: Callable[..., dict[str, Any] | None], *arguments: Any) -> Work:
    """The job of one call, which may return figures."""
    figures: dict[str, Any] = {}

    def stream() -> Stream:
        figures.update(function(*arguments) or {})
        yield UNCOUNTED, UNCOUNTED, 1

    return Work(stream(), figures.copy)


# The runner's requests, in their order. A `key` names a case.
built: dict[int, tuple[Work, torch.device]] = {}


def prepare(packages: tuple[str, ...], device: str) -> dict[str, Any]:
    if not all(map(find_spec, packages)):
        return {"status": "missing"}
    if packages:
        mount("thanos_gnn.models")  # a peer borrows its dropout, and cannot import the rest
    if torch.device(device).type == "cuda":
        if not torch.cuda.is_available():
            raise Unsupported
        torch.cuda.set_device(device)
    versions = {name: str(import_module(name).__version__) for name in ("torch", *packages)}
    return {"versions": versions, "threads": torch.get_num_threads()}


def build(key: int, job: Job, seeds: str | None, device: str) -> None:
    work = job(torch.from_numpy(np.load(seeds)).to(device)) if seeds else job()
    built[key] = work if isinstance(work, Work) else Work(work), torch.device(device)


def turn(key: int, amount: int, seconds: float) -> dict[str, list[Turn]]:
    work, device = built[key]
    return {"turns": work.timer(work.stream, device, amount, seconds)}


def finish(key: int) -> dict[str, Any]:
    work, _ = built[key]
    return {"figures": work.figures()}
