"""A benchmark's table, plot and targets, drawn from its CSV."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thanos_gnn.harness.benchmarks.runner import OURS
from thanos_gnn.harness.benchmarks.table import LABELS, read_cases
from thanos_gnn.harness.benchmarks.targets import judged
from thanos_gnn.harness.reporting import plots
from thanos_gnn.harness.reporting.results import write_csv
from thanos_gnn.harness.reporting.tables import count, number, publish

_TIMES = ["seconds", "q10", "q90", "extrapolated"]
_JOB = [label for label in LABELS if label != "replica"]
"""What replicas have in common."""


def report(path: Path) -> None:
    cases = _with_derived_figures(read_cases(path))
    scale = cases.scale.max()
    title = f"{cases.dataset[0]}{f' at scale {scale:g}' if scale else ''} on {', '.join(cases.device.unique())}"
    jobs = cases.drop(columns="replica").groupby([*_JOB, "status"], sort=False, as_index=False).median()
    medians = ". Ranks and repeats are given by their medians" if len(jobs) < len(cases) else ""
    publish(path.with_suffix(".md"), {title + medians: _lines(jobs)})
    _plot(jobs.dropna(subset="seconds"), title, path.with_suffix(".png"))
    if targets := judged(_with_derived_labels(cases), path.stem):
        write_csv(targets, path.with_name("targets.csv"))
        caption = f"Targets, set for products-shaped at scale 1 and on a GPU for an H100. This is {title}"
        publish(path.with_name("targets.md"), {caption: [_target_line(target) for target in targets]})


def _with_derived_figures(cases: pd.DataFrame) -> pd.DataFrame:
    """Each is NaN where a figure that it needs was not measured."""

    def figure(name: str) -> pd.Series:
        return cases.reindex(columns=[name])[name].astype(float)

    def speed_up_over(form: str) -> pd.Series:
        others = [cases[label] for label in _JOB if label != "form"]
        return figure("seconds").where(cases.form == form).groupby(others).transform("median") / figure("seconds")

    bandwidth, anonymous = figure("bytes_counted") / figure("seconds") / 1e9, figure("anonymous_peak_gb")
    expected = anonymous[cases.part == "idle"].max() + figure("policy_bytes")[cases.part == "epochs"].max() / 1e9
    return cases.assign(
        **{name: figure(name) for name in (*_TIMES, "edges")},
        speed_up_over_torch=speed_up_over("torch"),
        speed_up_over_csv=speed_up_over("csv"),
        gb_a_second=bandwidth,
        percent_of_copy=100 * bandwidth / bandwidth[cases.task == "copy"].max(),
        rss_rise_gb=figure("rss_peak_gb") - figure("rss_idle_gb"),
        gb_beyond_idle_and_policy=(anonymous - expected).where(cases.part.isin(["mapped alone", "whole run"])),
    )


def _with_derived_labels(cases: pd.DataFrame) -> pd.DataFrame:
    """For targets to name cases by. Our tuned back end is `ours`, and the torch one a `side` of its own."""
    return cases.assign(
        side=np.select([cases.library != OURS, cases.form == "torch"], ["peer", "torch"], "ours"),
        on=cases.device.str.partition(":")[0],
        graph=np.where(cases.scale == cases.scale.max(), "whole", "smaller"),
    )


def _lines(jobs: pd.DataFrame) -> list[dict[str, Any]]:
    """With the labels that differ, and the figures that any job has."""
    labels = [name for name in _JOB if name == "part" or jobs[name].nunique() > 1]
    figures = jobs.drop(columns=[*_JOB, "status", *_TIMES]).dropna(axis="columns", how="all").columns
    lines = []
    for job in jobs.to_dict("records"):
        time = number(1000 * job["seconds"]) + (", extrapolated" if job["extrapolated"] > 0 else "")
        spread = "" if math.isnan(job["q10"]) else f"{number(1000 * job['q10'])} to {number(1000 * job['q90'])}"
        line = {name: job[name] for name in labels}
        line |= {"median ms": time if job["status"] == "ok" else job["status"], "10 % to 90 %": spread}
        lines.append(line | {name.replace("_", " "): number(job[name]) for name in figures})
    return lines


def _target_line(target: dict[str, Any]) -> dict[str, str]:
    bounds = (f"{bound.replace('_', ' ')} {target[bound]:g}" for bound in ("at_least", "at_most") if target[bound] > 0)
    line = {"target": target["name"], "asked": ", ".join(bounds), "reached": number(target["reached"])}
    return line | {"holds": target["holds"], "against": target["against"]}


def _plot(jobs: pd.DataFrame, title: str, path: Path) -> None:
    """A panel for each part: medians, with whiskers from the 10th to the 90th percentile."""
    parts = jobs.groupby("part", sort=False)
    heights = [len(rows) + 3 for _, rows in parts]
    with plots.plotting(path, 11, 0.6 + 0.24 * sum(heights)) as figure:
        figure.suptitle(title, parse_math=False)
        panels = figure.subplots(len(parts), squeeze=False, height_ratios=heights)[:, 0] if heights else []
        for axes, (part, rows) in zip(panels, parts, strict=True):
            rows = rows.sort_values("task", kind="stable")
            whiskers = 1000 * np.nan_to_num([rows.seconds - rows.q10, rows.q90 - rows.seconds])
            tuned = (rows.library == OURS) & (rows.form != "torch")
            plots.bars(axes, [*map(_name, rows.itertuples())], 1000 * rows.seconds, tuned, log=True, xerr=whiskers)
            axes.set(title=part, xlabel="Milliseconds")


def _name(job: Any) -> str:
    edges = count(job.edges) and f"{count(job.edges)} edges"
    return ", ".join(filter(None, (job.library, job.form, job.policy, job.task, edges)))
