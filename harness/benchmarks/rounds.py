"""Timing contenders in turns, so that a slow minute of the machine falls on all of them alike."""

import random
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from thanos_gnn.harness.benchmarks.serve import UNSUPPORTED
from thanos_gnn.harness.benchmarks.streams import Turn, build, turn
from thanos_gnn.harness.benchmarks.workers import Worker
from thanos_gnn.harness.reporting.console import say

WARM_UP_TURNS, WARM_UP_BATCHES, WARM_UP_SECONDS = 2, 8, 0.5


@dataclass(eq=False)
class Contender:
    """One row of results. Those with the same `python` and `process` share a worker, and so a loaded graph."""

    labels: dict[str, Any]
    """Its cells in the table, among them the `device` that it runs on."""
    python: Path
    process: str
    factory: str
    arguments: dict[str, Any]
    """Plain values, which another version of Python can unpickle."""
    seeds: Path
    """An .npy file with a row of seeds for each batch."""
    packages: tuple[str, ...] = ()
    """Without one of these it is missing, not failed."""

    status: str = "missing"
    turns: list[Turn] = field(default_factory=list)
    rss: int = 0
    threads: int | None = None
    versions: dict[str, str] = field(default_factory=dict)


class Field:
    """Contenders that are built, warm and waiting for their turns."""

    def __init__(self, workers: dict[Contender, Worker]) -> None:
        self._workers = workers
        self._random = random.Random(0)

    def round(self, count: int, seconds: float = float("inf"), watch: bool = False) -> None:
        """One turn each. The order changes, so that none always inherits a warm cache."""
        running = [contender for contender in self._workers if contender.status == "ok"]
        for contender in self._random.sample(running, len(running)):
            reply = _wake(self._workers[contender], turn, id(contender), count, seconds, watching=watch)
            contender.status = reply["status"]
            if "turn" in reply:
                contender.turns.append(reply["turn"])
            contender.rss = max(contender.rss, round(1e9 * reply.get("rss_peak_gb", 0)))


def _wake(worker: Worker, function: Callable[..., Any], *arguments: Any, watching: bool = False) -> dict[str, Any]:
    """Between calls a worker is stopped, with its children, lest they spin or work ahead."""
    worker.signal(signal.SIGCONT)
    reply = worker.call(function, *arguments, watching=watching)
    worker.signal(signal.SIGSTOP)
    return reply


@contextmanager
def lined_up(contenders: list[Contender]) -> Iterator[Field]:
    """Start the workers, and build and warm up every contender whose interpreter is there."""
    with ExitStack() as stack:
        present = [c for c in contenders if c.status != UNSUPPORTED and c.python.is_file()]
        processes = dict.fromkeys((c.python, c.process) for c in present)
        workers = {key: stack.enter_context(closing(Worker(key[0], "-W", "ignore"))) for key in processes}
        for c in present:
            say("  preparing " + ", ".join(str(label) for label in c.labels.values() if label))
            request = id(c), c.packages, c.factory, c.arguments, str(c.seeds), c.labels["device"]
            reply = _wake(workers[c.python, c.process], build, *request)
            c.status, c.versions, c.threads = reply["status"], reply.get("versions", {}), reply.get("threads")
        ready = Field({c: workers[c.python, c.process] for c in present})
        for _ in range(WARM_UP_TURNS):  # the first may do no more than compile
            ready.round(WARM_UP_BATCHES, WARM_UP_SECONDS)
        for contender in present:
            contender.turns.clear()
        yield ready


def within(seconds: float, least: int, most: int) -> Iterator[int]:
    """Count repetitions: `least` of them, and up to `most` while another is likely to end within `seconds`."""
    start = time.perf_counter()
    for number in range(most):
        if number >= least and (time.perf_counter() - start) * (number + 1) / number > seconds:
            return
        yield number
