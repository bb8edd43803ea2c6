"""Timing contenders in turns, so that a slow minute of the machine falls on all of them alike."""

import json
import os
import random
import select
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import torch

from thanos_gnn.harness.benchmarks.streams import UNSUPPORTED, Turn
from thanos_gnn.harness.console import say

WARM_UP_TURNS, WARM_UP_BATCHES, WARM_UP_SECONDS = 2, 8, 0.5
_RSS_INTERVAL = 0.02


class Worker:
    """A process of `worker.py`. Between requests it is stopped, with its children, lest they spin or work ahead."""

    def __init__(self, python: Path) -> None:
        threads = str(torch.get_num_threads())
        settings = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "DGLBACKEND": "pytorch"}
        self._process = subprocess.Popen(
            [python, "-W", "ignore", Path(__file__).with_name("worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | settings,
            process_group=0,  # the system hangs up a stopped group whose parent has died
        )

    def ask(self, name: str, watch: bool = False, **arguments: Any) -> dict[str, Any]:
        """The reply, with the peak `rss` in bytes if `watch`. The death of the process is a reply too."""
        process, rss = self._process, 0
        assert process.stdin and process.stdout
        self._signal(signal.SIGCONT)
        with suppress(BrokenPipeError, psutil.NoSuchProcess):
            process.stdin.write(json.dumps([name, arguments], default=str).encode() + b"\n")
            line = b""
            while not line.endswith(b"\n"):
                if watch:
                    rss = max(rss, psutil.Process(process.pid).memory_info().rss)
                    if not select.select([process.stdout], [], [], _RSS_INTERVAL)[0]:
                        continue
                if not (chunk := process.stdout.read(2**16)):
                    raise BrokenPipeError
                line += chunk
            self._signal(signal.SIGSTOP)
            return json.loads(line) | {"rss": rss}
        return {"status": f"failed with exit code {process.wait()}"}

    def close(self) -> None:
        with self._process:
            self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self._process.poll() is None:
            os.killpg(self._process.pid, number)


@dataclass(eq=False)
class Contender:
    """One row of results. Those with the same `python` and `process` share a worker, and so a loaded graph."""

    labels: dict[str, Any]
    """Its cells in the table, among them the `device` that it runs on."""
    python: Path
    process: str
    factory: str
    arguments: dict[str, Any]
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
            worker = self._workers[contender]
            reply = worker.ask("turn", watch, key=id(contender), count=count, seconds=seconds)
            contender.status = reply["status"]
            if "turn" in reply:
                contender.turns.append(Turn(*reply["turn"]))
            contender.rss = max(contender.rss, reply.get("rss", 0))


@contextmanager
def lined_up(contenders: list[Contender]) -> Iterator[Field]:
    """Start the workers, and build and warm up every contender whose interpreter is there."""
    with ExitStack() as stack:
        present = [c for c in contenders if c.status != UNSUPPORTED and c.python.is_file()]
        processes = dict.fromkeys((c.python, c.process) for c in present)
        workers = {key: stack.enter_context(closing(Worker(key[0]))) for key in processes}
        for c in present:
            say("  preparing " + ", ".join(str(label) for label in c.labels.values() if label))
            request = {"packages": c.packages, "factory": c.factory, "arguments": c.arguments, "seeds": c.seeds}
            reply = workers[c.python, c.process].ask("build", False, key=id(c), device=c.labels["device"], **request)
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
