"""What the host asks of the simulated GPU: launches, and waits for a value."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Literal, NamedTuple

Kind = Literal["kernel", "operation", "replay", "capture", "wait"]
"""A kernel is Triton's, and an operation is torch's."""


class Event(NamedTuple):
    kind: Kind
    name: str
    site: str
    """The innermost line of the project that led to it."""


@dataclass
class Counts:
    events: Counter[Event] = field(default_factory=Counter)

    def of(self, *kinds: Kind) -> int:
        return sum(times for event, times in self.events.items() if event.kind in kinds)

    @property
    def launches(self) -> int:
        """The replay of a CUDA graph is one."""
        return self.of("kernel", "operation", "replay")

    @property
    def waits(self) -> int:
        return self.of("wait")


_open: list[Counts] = []


@contextmanager
def counting() -> Iterator[Counts]:
    """Count what every thread does within the block."""
    _open.append(counts := Counts())
    try:
        yield counts
    finally:
        _open.pop()


def count(kind: Kind, name: str = "") -> None:
    for counts in _open:
        counts.events[Event(kind, name, _site())] += 1


def _site() -> str:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if (module := frame.f_globals.get("__name__", "")).startswith("thanos_gnn"):
            return f"{module}:{frame.f_lineno}"
        frame = frame.f_back
    return "?"
