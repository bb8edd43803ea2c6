"""The long table, which has a row for each figure of each case; and reading it, as any release wrote it."""

from pathlib import Path
from typing import Any

import pandas as pd

from thanos_gnn.harness.benchmarks.runner import OURS
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.results import read_csv

LABELS = ["dataset", "scale", "part", "task", "library", "form", "policy", "device", "replica"]
"""They tell cases apart. Replicas are the ranks or the repeats of one job."""
QUANTILES = {"q10": 0.1, "q25": 0.25, "q75": 0.75, "q90": 0.9}
_SPREAD = [*QUANTILES, "timings", "extrapolated"]
"""Of the figure `seconds`, whose value is the median."""
COLUMNS = [*LABELS, "threads", "status", "figure", "value", *_SPREAD]


def read_cases(path: Path) -> pd.DataFrame:
    """A row for each case, with its labels, its `status` and a column for each figure."""
    cases: dict[tuple[Any, ...], dict[str, Any]] = {}
    for row in read_long(path).to_dict("records"):
        labels = {name: "" if pd.isna(row[name]) else row[name] for name in (*LABELS, "status")}
        case = cases.setdefault(tuple(labels.values()), labels)
        if pd.notna(row["figure"]):
            case[row["figure"]] = row["value"]
        if row["figure"] == "seconds":
            case |= {"q10": row["q10"], "q90": row["q90"], "extrapolated": row["extrapolated"] is True}
    return pd.DataFrame(cases.values())


def read_long(path: Path) -> pd.DataFrame:
    """Earlier releases had a layout for each command. A column that only it has tells which."""
    table = read_csv(path)
    for column, to_long in _LAYOUTS.items():
        if column in table:
            return to_long(table).reindex(columns=COLUMNS)
    raise UserError(f"{path} is not the table of a benchmark")


def _melted(table: pd.DataFrame) -> pd.DataFrame:
    """From a row for each case, with a column for each figure and with times in milliseconds."""
    times = {"median_ms": "seconds"} | {f"{name}_ms": name for name in QUANTILES}
    table = table.assign(**{name: table.pop(old) / 1000 for old, name in times.items() if old in table})
    long = table.melt(table.columns.intersection(COLUMNS), var_name="figure", ignore_index=False)
    long = long.assign(**{name: long[name].where(long.figure == "seconds") for name in _SPREAD if name in long})
    measured, failed = long[long.status == "ok"].dropna(subset="value"), table[table.status != "ok"]
    return pd.concat([measured, failed]).sort_index(kind="stable").reset_index(drop=True)


def _kernels(table: pd.DataFrame) -> pd.DataFrame:
    captured = table.cuda_graph.eq(True)
    table.loc[captured & table.operation.str.startswith("batch"), "operation"] += ", captured"
    table["cuda_graph"] = captured.astype(float).where(table.operation.str.endswith("epoch"))
    names = {"workload": "part", "operation": "task", "backend": "form", "items": "edges"}
    return _melted(table.rename(columns=names).assign(library=OURS))


def _loading(table: pd.DataFrame) -> pd.DataFrame:
    table["replica"] = table.groupby(["edges", "file"]).cumcount()
    table["part"], table["form"] = table.pop("edges").map("{:,} edges".format), table.pop("file")
    return _melted(table.assign(dataset="synthetic tables", library=OURS, device="cpu"))


def _scaling(table: pd.DataFrame) -> pd.DataFrame:
    """A figure's name began with its form, if it had one."""
    forms = "(?:(in_memory|mapped|replicated|partitioned|on_device|on_host)_)?(.*)"
    table[["form", "figure"]] = table.figure.str.extract(forms)
    table["device"] = ["cuda" if trial == "GPU" else "cpu" for trial in table.trial]
    table = table.rename(columns={"trial": "part", "rank": "replica"})
    return table.assign(dataset="products-shaped (synthetic)", library=OURS, status="ok")


_LAYOUTS = {
    "replica": pd.DataFrame,
    "bytes_an_edge": _melted,
    "operation": _kernels,
    "file": _loading,
    "trial": _scaling,
}
