"""The targets of `targets.csv`: what was asked, and what a table of cases reached.

A target belongs to the `table` of one command, and may be only for a run on one type of `device`. It is `factor`
times a `figure` of the cases `of`, divided by that of the cases `over` if it names any; `where` narrows both. Cases
are named as `label=value; label=one|another`. Of several, the least figure counts, unless `pick` says max or mean.
"""

import csv
import math
from pathlib import Path
from typing import Any

import pandas as pd

from thanos_gnn.harness.reporting.tables import count


def judged(cases: pd.DataFrame, table: str) -> list[dict[str, Any]]:
    device = "cuda" if cases.device.str.startswith("cuda").any() else "cpu"
    with Path(__file__).with_name("targets.csv").open(encoding="utf-8", newline="") as file:
        targets = [row for row in csv.DictReader(file) if row["table"] == table and row["device"] in ("", device)]
    return [_judged(target, _named(cases, target["where"])) for target in targets]


def _judged(target: dict[str, str], cases: pd.DataFrame) -> dict[str, Any]:
    def figure(named: pd.DataFrame) -> float:
        return named.reindex(columns=[target["figure"]])[target["figure"]].agg(target["pick"] or "min")

    of, over = _named(cases, target["of"]), _named(cases, target["over"])
    reached = float(target["factor"] or 1) * figure(of) / (figure(over) if target["over"] else 1)
    least, most = (float(target[bound] or math.nan) for bound in ("at_least", "at_most"))
    holds = "no" if reached < least or reached > most else "yes" if target["at_least"] or target["at_most"] else ""
    return {
        "name": target["name"],
        "reached": reached,
        "at_least": least,
        "at_most": most,
        "against": target["note"] or _against(target, of, over),
        "holds": "not measured" if math.isnan(reached) else holds,
    }


def _named(cases: pd.DataFrame, selection: str) -> pd.DataFrame:
    for condition in filter(None, selection.split("; ")):
        label, values = condition.split("=")
        cases = cases[cases[label].isin(values.split("|"))]
    return cases


def _against(target: dict[str, str], of: pd.DataFrame, over: pd.DataFrame) -> str:
    """The size of the batch that was timed. Of peers, it also names the fastest, and those that are absent."""
    fastest, ours = (cases.sort_values("seconds").head(1).dropna(subset="edges") for cases in (of, over))
    size = "".join(f"{count(edges)} edges a batch" for edges in fastest.edges)
    if not (of.side == "peer").any():
        return size if target["figure"] == "seconds" and not target["over"] else ""
    size += "".join(f" to our {count(edges)}" for edges in ours.edges)
    peer = [f"{case.library} ({case.form}), {size}" for case in fastest.itertuples()]
    return ", ".join(peer + [f"without {library}" for library in of[of.status != "ok"].library.unique()])
