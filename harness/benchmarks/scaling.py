"""`thanos-gnn bench-scaling`: what it costs to keep a graph on disk, on the host or across ranks."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from thanos_gnn.harness.benchmarks import scaling_trials as trials
from thanos_gnn.harness.benchmarks.workers import measure_alone
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.environment import environment
from thanos_gnn.harness.reporting.results import read_csv, write_csv, write_json
from thanos_gnn.harness.reporting.tables import number, publish
from thanos_gnn.harness.training import Settings

_SENT = ("frontiers", "features", "rewards")


def bench_scaling(settings: Settings, out: Path) -> None:
    rows: list[dict[str, Any]] = []

    def measure(trial: str, function: Any, *arguments: Any, rank: int = 0) -> None:
        if not rank:
            say(trial)
        found = measure_alone(function, *arguments, anonymous=True)
        if (status := found.pop("status")) != "ok":
            raise UserError(f"the trial {trial!r} ended as {status}; try a smaller --scale")
        figures = {name.replace("rss", "anonymous"): value for name, value in found.items()}
        rows.extend({"trial": trial, "rank": rank, "figure": name, "value": own} for name, own in figures.items())

    device, in_memory = choose_device(settings.device), replace(settings, device="cpu")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        folder = Path(scratch).absolute()
        mapped = replace(in_memory, dataset=str(folder / "mapped"), scale=1.0)
        measure("writing Parquet", trials.write_parquet, in_memory, folder / "tables")
        measure("idle", trials.idle)
        measure("convert", trials.converting, folder / "tables", folder / "mapped")
        measure("epochs", trials.epochs, {"in_memory": in_memory, "mapped": mapped}, None, 0, 1)
        measure("mapped alone", trials.epochs, {"mapped": replace(mapped, epochs=1)}, None, 0, 1)
        measure("whole run", trials.whole_run, mapped, folder / "run")
        partitioned = replace(mapped, partition=True)
        for ranks, ways in (
            (2, {"replicated": mapped, "partitioned": partitioned}),
            (4, {"partitioned": replace(partitioned, epochs=1)}),
        ):
            with ThreadPoolExecutor(ranks) as pool:
                arguments = f"{ranks} ranks", trials.epochs, ways, folder / f"store-{ranks}"
                for each in [pool.submit(measure, *arguments, rank, ranks, rank=rank) for rank in range(ranks)]:
                    each.result()
        if device.type == "cuda":
            ways = {"on_device": settings, "on_host": replace(settings, host_features=True)}
            measure("GPU", trials.epochs, ways, None, 0, 1)
    write_csv([row | {"scale": settings.scale} for row in rows], out / "scaling.csv")
    write_json(environment(device), out / "environment.json")
    report(out)


def report(out: Path) -> None:
    table = read_csv(out / "scaling.csv")
    most, mean = (table.groupby(["trial", "figure"])["value"].agg(how) for how in ("max", "mean"))
    peak = most[:, "anonymous_peak_gb"]
    allowed = peak["idle"] + most["epochs", "mapped_policy_bytes"] / 1e9

    def ratio(trial: str, way: str, base: str) -> float:
        return most[trial, f"{way}_seconds"] / most[trial, f"{base}_seconds"]

    figures: list[tuple[str, float, float | None]] = [
        ("An epoch in memory (s)", most["epochs", "in_memory_seconds"], None),
        ("Mapped: an epoch, over that", ratio("epochs", "mapped", "in_memory"), 1.15),
        ("Mapped: anonymous GB beyond the idle process and the policy", peak["mapped alone"] - allowed, 0.3),
        ("The same for all of train, with inference, checkpoint and scores", peak["whole run"] - allowed, 0.3),
        ("Opening the folder (s)", most["convert", "open_seconds"], 1),
        ("convert from Parquet (s)", most["convert", "seconds"], None),
        ("convert from Parquet: anonymous GB", peak["convert"], 1.5),
        (
            "Four ranks: the largest share of graph, policy and features",
            most["4 ranks", "partitioned_held_bytes"] / most["epochs", "mapped_held_bytes"],
            0.3,
        ),
        ("Two replicated ranks: an epoch (s)", most["2 ranks", "replicated_seconds"], None),
        ("Two partitioned ranks: an epoch, over that", ratio("2 ranks", "partitioned", "replicated"), 1.5),
        *(
            (f"{trial}: kB of {purpose} that one sends a step", mean[trial, f"{purpose}_bytes"] / 1e3, None)
            for trial in ("2 ranks", "4 ranks")
            for purpose in _SENT
        ),
        ("kB of gradients that a step averages", most["2 ranks", "gradients_bytes"] / 1e3, None),
    ]
    if "GPU" in most:
        figures.append(("GPU: an epoch with host features, over without", ratio("GPU", "on_host", "on_device"), 2))
    lines = [
        {"figure": name, "value": number(value), "at most": "" if target is None else f"{target:g}"}
        | {"met": "" if target is None else "yes" if value <= target else "no"}
        for name, value, target in figures
    ]
    caption = f"Thanos and GCN on products-shaped (synthetic) at scale {table['scale'][0]:g}"
    publish(caption, lines, out / "scaling.md")
