"""Running a benchmark: its trials, one after another, into the long table of `table.py`."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from thanos_gnn.harness.benchmarks.report import report
from thanos_gnn.harness.benchmarks.runner import OURS, Case, Schedule, measure
from thanos_gnn.harness.benchmarks.serve import UNSUPPORTED
from thanos_gnn.harness.benchmarks.table import COLUMNS, QUANTILES
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.environment import environment
from thanos_gnn.harness.reporting.files import one_command
from thanos_gnn.harness.reporting.results import write_csv, write_json


class Trial(NamedTuple):
    """Cases that are measured together."""

    part: str
    cases: list[Case]
    schedule: Schedule = Schedule()


@one_command()
def run_trials(trials: Iterable[Trial], labels: dict[str, Any], path: Path, cure: str = "") -> set[str]:
    """Measure, store in `path` and show. Returns the statuses of the cases that could run and did not end well.

    `labels` are those that all cases share. With a `cure`, the first such case ends the run with that advice.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    rows: list[dict[str, Any]] = []
    peers: dict[str, dict[str, str]] = {}
    for part, cases, schedule in trials:
        for case in cases:
            case.labels = {"part": part} | case.labels
        measure(cases, schedule)
        for case in cases:
            if cure and case.status != "ok":
                raise UserError(f"the trial {part!r} ended as {case.status}; {cure}")
            if case.packages:
                peers.setdefault(case.labels["library"], {}).update(case.versions)
            rows += [{"library": OURS} | labels | row for row in _rows_of(case)]
        write_csv(pd.DataFrame(rows, columns=COLUMNS), path)
    device = torch.device(next((row["device"] for row in rows if row["device"] != "cpu"), "cpu"))
    write_json(environment(device) | {"peers": peers}, path.with_name("environment.json"))
    report(path)
    return {row["status"] for row in rows} - {"ok", "missing", UNSUPPORTED}


def _rows_of(case: Case) -> list[dict[str, Any]]:
    """One with no figure, if it has none."""
    labels = case.labels | {"threads": case.threads, "status": case.status}
    if case.status != "ok":
        return [labels]
    spread: dict[str, Any] = {"timings": len(case.timings), "extrapolated": case.extrapolated}
    if len(case.timings) > 1:
        spread |= {name: np.quantile(case.timings, share) for name, share in QUANTILES.items()}
    return [
        labels | {"figure": name, "value": float(value)} | (spread if name == "seconds" else {})
        for name, value in case.figures.items()
        if not math.isnan(value)
    ]
