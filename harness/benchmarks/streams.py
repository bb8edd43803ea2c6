"""What is timed, and how: a contender is an endless stream of batches, and a timing is the mean over a turn of it.

Peers' interpreters load this file too, so it needs nothing but torch.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

import torch

TURN_BATCHES, TURN_SECONDS = 256, 0.3
UNSUPPORTED = "not built for this device"

Stream = Iterator[tuple[int, int, bool]]
"""Does one batch's work at each step. Yields its nodes, its edges, and whether later batches are already drawn."""


class Unsupported(Exception):
    """A peer is installed, but has no code for the device."""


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
