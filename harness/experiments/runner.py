"""What all experiments share: running a grid of jobs so that it can resume."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from thanos_gnn.harness.datasets import DATASETS
from thanos_gnn.harness.datasets.dataset import checksum
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.environment import code_checksum, environment
from thanos_gnn.harness.reporting.files import claiming, continue_file
from thanos_gnn.harness.reporting.results import read_csv, write_csv, write_json
from thanos_gnn.harness.training import dataset_of, resolve

Row = dict[str, Any]
_PLACES = {"data_root", "device", "backend", "host_features", "partition"}


@dataclass(frozen=True)
class Request:
    out: Path
    """The experiment's own folder."""
    given: dict[str, Any] = field(default_factory=dict)
    """The settings that the user gave, which override the experiment's own."""
    datasets: list[str] | None = None
    """None for the experiment's own list."""
    seeds: int = 5
    redraw: bool = False
    """Whether to keep stored rows that other code, or another device, made."""


def grid(**axes: Iterable[Any]) -> list[Row]:
    """Every combination, with the last axis changing fastest."""
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def collect(request: Request, name: str, jobs: list[Row], run: Callable[[Row], list[Row]]) -> pd.DataFrame:
    """Run the jobs that `name`.csv lacks, storing each one's rows beside its own keys.

    Returns the whole file, but for rows on an earlier state of the user's own files.
    """
    unnamed = {job["dataset"] for job in jobs if "dataset" in job} - DATASETS.keys() if not request.redraw else set()
    contents = {name: _contents(request, name) for name in unnamed if Path(name).expanduser().exists()}
    if contents:
        jobs = [job | {"contents": contents.get(job["dataset"], "as published")} for job in jobs]
    with claiming(request.out):
        _complete(request, path := request.out / f"{name}.csv", jobs, run)
    table = read_csv(path)
    if contents:
        table = table[table["dataset"].map(contents).fillna(table["contents"]) == table["contents"]]
    return table.drop(columns=["options", "made_by"], errors="ignore")


def _contents(request: Request, name: str) -> str:
    dataset = dataset_of(resolve(**request.given | {"dataset": name}))
    return checksum(*dataset.checksums.values())


def _complete(request: Request, path: Path, jobs: list[Row], run: Callable[[Row], list[Row]]) -> None:
    options = json.dumps({key: request.given[key] for key in sorted(request.given.keys() - _PLACES)})
    device = choose_device(request.given.get("device", "auto"))
    made_by = f"code {code_checksum()} on {device.type}, back end {request.given.get('backend', 'auto')}"
    made_by += ", host features" * request.given.get("host_features", False)
    rows = read_csv(path).to_dict("records") if _has_our_header(path) else []
    if rows and rows[0]["options"] != options:
        raise UserError(f"{path} was begun with the options {rows[0]['options']}; give those, or another --out")
    if not request.redraw and any(row.get("made_by") != made_by for row in rows):
        rows = []
        say(f"{path} came from other code or another device, so its rows are run again; --redraw would keep them")
    done = {_identity(row.get(key, "") for key in jobs[0]) for row in rows}
    missing = [job for job in jobs if _identity(job.values()) not in done]
    if rows and missing:
        write_csv(rows, path)  # which sets the file aside if it holds more than these rows do
        continue_file(path)
    for number, job in enumerate(missing, 1):
        start = time.perf_counter()
        rows += [job | row | {"options": options, "made_by": made_by} for row in run(job)]
        write_csv(rows, path)
        if number == 1:
            write_json(environment(device), request.out / "environment.json")
        described = ", ".join(f"{key} {value}" for key, value in job.items() if key != "contents")
        say(f"[{number}/{len(missing)}] {described}: {time.perf_counter() - start:.1f} s")


def _has_our_header(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return {b"options", b"format"} <= set(file.readline().strip().split(b","))


def _identity(values: Iterable[Any]) -> tuple[str, ...]:
    """The same for a job and for its row read back, where 1 may have become 1.0 and digits were cut."""
    return tuple(value if isinstance(value, str) else f"{float(value):.6g}" for value in values)
