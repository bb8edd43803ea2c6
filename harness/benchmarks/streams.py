"""What is timed, and how: a contender is an endless stream of batches, and a timing is the mean over a turn of it.

Peers' interpreters load this file too, so it needs nothing but torch and NumPy.
"""

import time
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
import torch

from thanos_gnn.harness.benchmarks.serve import Unsupported, mount

TURN_BATCHES, TURN_SECONDS = 256, 0.3

Stream = Iterator[tuple[int, int, bool]]
"""Does one batch's work at each step. Yields its nodes, its edges, and whether later batches are already drawn."""


class Turn(NamedTuple):
    """Totals over consecutive batches."""

    seconds: float
    batches: int
    nodes: int
    edges: int


def take_turn(stream: Stream, device: torch.device, count: int, seconds: float) -> Turn:
    """Time `count` batches, or fewer once `seconds` have passed, until the device has finished them.

    A turn ends only where no batch is drawn ahead, so it pays for just the batches that it counts.
    """
    batches = nodes = edges = 0
    start = time.perf_counter()
    for more_nodes, more_edges, ahead in stream:
        batches, nodes, edges = batches + 1, nodes + more_nodes, edges + more_edges
        if not ahead and (batches >= count or time.perf_counter() - start > seconds):
            break
    getattr(torch, device.type).synchronize()  # a peer's torch may be older than `torch.accelerator`
    return Turn(time.perf_counter() - start, batches, nodes, edges)


_built: dict[int, tuple[Stream, torch.device]] = {}


def build(key: int, packages: list[str], factory: str, arguments: dict[str, Any], seeds: str, device: str) -> dict:
    """In a worker, make a contender. Its `factory` takes a row of seeds for each batch, and returns a `Stream`."""
    if not all(map(find_spec, packages)):
        return {"status": "missing"}
    if packages:
        mount("thanos_gnn.models")  # a peer borrows its dropout, and cannot import the rest
    place = torch.device(device)
    if place.type == "cuda":
        if not torch.cuda.is_available():
            raise Unsupported
        torch.cuda.set_device(place)
    _built[key] = resolve_name(factory)(torch.from_numpy(np.load(seeds)).to(place), **arguments), place
    versions = {name: str(import_module(name).__version__) for name in ("torch", *packages)}
    return {"versions": versions, "threads": torch.get_num_threads()}


def turn(key: int, count: int, seconds: float) -> dict[str, Turn]:
    return {"turn": take_turn(*_built[key], count, seconds)}
