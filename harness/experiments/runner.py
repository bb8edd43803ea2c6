"""What all experiments share: running a grid of jobs so that it can resume."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.environment import environment
from thanos_gnn.harness.reporting.files import claiming
from thanos_gnn.harness.reporting.results import read_csv, write_csv, write_json
from thanos_gnn.harness.reporting.summaries import intervals as intervals  # a released name

Row = dict[str, Any]
_PLACES = {"data_root", "device", "backend", "host_features"}


@dataclass(frozen=True)
class Request:
    out: Path
    """The experiment's own folder."""
    given: dict[str, Any] = field(default_factory=dict)
    """The settings that the user gave, which override the experiment's own."""
    datasets: list[str] | None = None
    """None for the experiment's own list."""
    seeds: int = 5


def grid(**axes: Iterable[Any]) -> list[Row]:
    """Every combination, with the last axis changing fastest."""
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def collect(request: Request, name: str, jobs: list[Row], run: Callable[[Row], list[Row]]) -> pd.DataFrame:
    """Run the jobs that `name`.csv lacks, storing each one's rows beside its own keys. Returns the whole file."""
    with claiming(request.out):
        _complete(request, path := request.out / f"{name}.csv", jobs, run)
    return read_csv(path).drop(columns="options")


def _complete(request: Request, path: Path, jobs: list[Row], run: Callable[[Row], list[Row]]) -> None:
    options = json.dumps({key: request.given[key] for key in sorted(request.given.keys() - _PLACES)})
    rows = read_csv(path).to_dict("records") if path.exists() else []
    if rows and rows[0]["options"] != options:
        raise UserError(f"{path} was begun with the options {rows[0]['options']}; give those, or another --out")
    done = {_identity(row.get(key) for key in jobs[0]) for row in rows}
    missing = [job for job in jobs if _identity(job.values()) not in done]
    for number, job in enumerate(missing, 1):
        start = time.perf_counter()
        rows += [job | row | {"options": options} for row in run(job)]
        write_csv(rows, path)
        if number == 1:
            device = choose_device(request.given.get("device", "auto"))
            write_json(environment(device), request.out / "environment.json")
        described = ", ".join(f"{key} {value}" for key, value in job.items())
        say(f"[{number}/{len(missing)}] {described}: {time.perf_counter() - start:.1f} s")


def _identity(values: Iterable[Any]) -> tuple[str, ...]:
    """The same for a job and for its row read back, where 1 may have become 1.0 and digits were cut."""
    return tuple(value if isinstance(value, str) else f"{float(value):.6g}" for value in values)
