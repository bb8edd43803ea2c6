"""The one runner. Cases take turns, so that a slow minute of the machine falls on all of them alike."""

import math
import random
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from thanos_gnn.harness.benchmarks import streams
from thanos_gnn.harness.benchmarks.streams import Job, Turn
from thanos_gnn.harness.benchmarks.workers import Here, Worker
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import say

OURS = "thanos-gnn"
TURN_BATCHES, LEAST_ROUNDS = 256, 3
WARM_UP_AMOUNT, WARM_UP_SECONDS = 8, 0.5


@dataclass(eq=False)
class Case:
    """One thing to measure. Those with the same `python` and `process` share a worker, and so a loaded graph."""

    labels: dict[str, Any]
    """Its cells in the table, among them the `device` that it runs on."""
    job: Job
    """A peer's holds only plain values, which another Python can unpickle."""
    process: str = "ours"
    python: Path | None = Path(sys.executable)
    """With None it runs in this process."""
    seeds: Path | None = None
    """An .npy file with a row of seeds for each batch, which `job` is given."""
    packages: tuple[str, ...] = ()
    """A peer's. Without one of these it is missing, not failed."""
    team: str = ""
    """The cases of a team are ranks: they take their turns at the same time, and fail together."""

    status: str = "ok"
    threads: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    turns: list[Turn] = field(default_factory=list)
    memory: list[float] = field(default_factory=list)
    timings: list[float] = field(default_factory=list)
    extrapolated: bool = False
    figures: dict[str, Any] = field(default_factory=dict)


class Schedule(NamedTuple):
    """How cases take turns. By default each runs once. Amounts are in the unit of their streams."""

    least: int = 1
    """Rounds, whatever they take."""
    most: int = 1
    budget: float = math.inf
    """Seconds for all rounds."""
    turn_amount: int = 1
    turn_seconds: float = math.inf
    warm_ups: int = 0
    """Short rounds that do not count."""
    timed_amount: int = 1
    """What a timing is the time of, such as the steps of an epoch."""
    memory: str = ""
    """What is sampled during turns: "rss", "anonymous" or nothing."""


def measure(cases: list[Case], schedule: Schedule) -> None:
    """Fill in what each case found. One that fails gets a `status` that says how, and the others go on."""
    for case in cases:
        if case.status == "ok" and case.python and not case.python.is_file():
            case.status = "missing"
    with ExitStack() as stack:
        crew, order = _Crew([case for case in cases if case.status == "ok"], stack), random.Random(0)

        def one_round(amount: int, seconds: float, memory: str = "") -> Iterator[tuple[Case, dict[str, Any]]]:
            """The order changes, so that none always inherits a warm cache."""
            teams = order.sample(crew.teams, len(crew.teams))
            return crew.ask(teams, lambda case: (streams.turn, id(case), amount, seconds), memory)

        for case, reply in crew.ask(crew.teams, lambda case: (streams.prepare, case.packages, case.labels["device"])):
            case.versions, case.threads = reply["versions"], reply["threads"]
        list(crew.ask(crew.teams, _building))
        for _ in range(schedule.warm_ups):
            list(one_round(WARM_UP_AMOUNT, WARM_UP_SECONDS))
        for _ in _rounds(schedule):
            for case, reply in one_round(schedule.turn_amount, schedule.turn_seconds, schedule.memory):
                case.turns += reply["turns"]
                case.memory += reply.get("memory", [])
        for case, reply in crew.ask(crew.teams, lambda case: (streams.finish, id(case))):
            _sum_up(case, schedule)
            case.figures |= reply["figures"]
    _disqualify_short_batches(cases)


def _building(case: Case) -> tuple[Any, ...]:
    say(", ".join(str(label) for label in case.labels.values() if label))
    return streams.build, id(case), case.job, case.seeds and str(case.seeds), case.labels["device"]


class _Crew:
    """The workers of some cases, which live until `stack` closes."""

    def __init__(self, cases: list[Case], stack: ExitStack) -> None:
        self._pool = stack.enter_context(ThreadPoolExecutor(len(cases) + 1))  # closed last: it waits for the workers
        self._workers: dict[tuple[Path | None, str], Worker | Here] = {}
        teams: dict[str | Case, list[Case]] = {}
        for case in cases:
            teams.setdefault(case.team or case, []).append(case)
            if (case.python, case.process) not in self._workers:
                worker = Worker(case.python, quiet=bool(case.packages)) if case.python else Here()
                self._workers[case.python, case.process] = stack.enter_context(closing(worker))
        self.teams = list(teams.values())

    def ask(
        self, teams: list[list[Case]], request: Callable[[Case], tuple[Any, ...]], memory: str = ""
    ) -> Iterator[tuple[Case, dict[str, Any]]]:
        """The replies of those that have not failed, team after team. A request is a function and its arguments.

        Workers are stopped while others have their turn, with their children, lest they spin or work ahead.
        """
        for team in (team for team in teams if team[0].status == "ok"):
            workers = [self._workers[case.python, case.process] for case in team]
            paused = workers if len(workers) < len(self._workers) else []
            for worker in paused:
                worker.pause(False)
            replies = list((self._pool.map if len(team) > 1 else map)(partial(self._call, request, memory), team))
            for worker in paused:
                worker.pause(True)
            status = next((reply["status"] for reply in replies if reply["status"] != "ok"), "ok")
            for case, reply in zip(team, replies, strict=True):
                if "mistake" in reply:
                    raise UserError(reply["mistake"])
                case.status = status
                if status == "ok":
                    yield case, reply

    def _call(self, request: Callable[[Case], tuple[Any, ...]], memory: str, case: Case) -> dict[str, Any]:
        worker = self._workers[case.python, case.process]
        reply = worker.call(*request(case), memory=memory)
        if case.team and reply["status"] != "ok":
            worker.close(reply["status"])  # or the other ranks would go on waiting for it
        return reply


def _rounds(schedule: Schedule) -> Iterator[int]:
    """Beyond the least, one begins only if it is likely to end within the budget."""
    start = time.perf_counter()
    for number in range(schedule.most):
        if number >= schedule.least and (time.perf_counter() - start) * (number + 1) / number > schedule.budget:
            return
        yield number


def _sum_up(case: Case, schedule: Schedule) -> None:
    """A timing is the mean over consecutive turns that do the timed amount.

    If there are fewer of those than the least rounds, one is *extrapolated* from each turn.
    """
    joined, first = [], 0
    for last in range(1, len(case.turns) + 1):
        if (total := Turn(*np.sum(case.turns[first:last], 0))).amount >= schedule.timed_amount:
            joined.append(total)
            first = last
    case.extrapolated = len(joined) < schedule.least
    timed = case.turns if case.extrapolated else joined
    case.timings = [schedule.timed_amount * turn.seconds / turn.amount for turn in timed]
    _, amount, nodes, edges = np.sum(case.turns, 0)
    case.figures = {"seconds": median(case.timings), "nodes": nodes / amount, "edges": edges / amount}
    if case.memory:
        case.figures[f"{schedule.memory}_mean_gb"] = fmean(case.memory)
        case.figures[f"{schedule.memory}_peak_gb"] = max(case.memory)


def _disqualify_short_batches(cases: list[Case]) -> None:
    """A peer that returns under half the nodes of the first case that shares draws as it does did other work."""
    firsts: dict[bool, float] = {}
    for case in cases:
        count = case.figures.get("nodes", math.nan)
        due = firsts.setdefault(case.labels.get("policy") == "shared", count)
        if case.packages and count < due / 2:
            case.status = f"failed: {count:.0f} nodes a batch, where about {due:.0f} are due"


def check_budget(budget: float) -> None:
    if not budget > 0:
        raise UserError(f"--budget must be a positive number of seconds; got {budget}")
