"""`thanos-gnn bench-scaling`: what it costs to keep a graph on disk, on the host or across ranks."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from thanos_gnn.harness.benchmarks import scaling_jobs as jobs
from thanos_gnn.harness.benchmarks.runner import Case, Schedule
from thanos_gnn.harness.benchmarks.streams import once
from thanos_gnn.harness.benchmarks.trials import Trial, run_trials
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.training import Settings


def bench_scaling(settings: Settings, out: Path) -> None:
    device, labels = choose_device(settings.device), {"dataset": "products-shaped (synthetic)", "scale": settings.scale}
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        trials = _trials(replace(settings, device=str(device)), Path(scratch).absolute())
        run_trials(trials, labels, out / "scaling.csv", cure="try a smaller --scale")


def _trials(settings: Settings, folder: Path) -> Iterator[Trial]:
    def alone(part: str, function: Callable[..., Any], *arguments: Any) -> Trial:
        return Trial(part, [Case({"device": "cpu"}, partial(once, function, *arguments))], Schedule(memory="anonymous"))

    def epochs(part: str, count: int, ranks: int = 1, **forms: Settings) -> Trial:
        """Each rank is a process, in which the forms take turns."""
        cases = [
            Case(
                {"form": form, "device": options.device, "replica": rank},
                partial(jobs.epochs, options, folder / f"meeting-{ranks}", rank, ranks),
                process=f"rank {rank}",
                team=form,
            )
            for form, options in forms.items()
            for rank in range(ranks)
        ]
        return Trial(part, cases, Schedule(count, count, memory="anonymous"))

    in_memory = replace(settings, device="cpu")
    mapped = replace(in_memory, dataset=str(folder / "mapped"), scale=1.0)
    partitioned = replace(mapped, partition=True)
    yield alone("writing Parquet", jobs.write_parquet, in_memory, folder / "tables")
    yield alone("idle", jobs.idle)
    yield alone("convert", jobs.converting, folder / "tables", folder / "mapped")
    yield epochs("epochs", settings.epochs, in_memory=in_memory, mapped=mapped)
    yield epochs("mapped alone", 1, mapped=mapped)
    yield alone("whole run", jobs.whole_run, mapped, folder / "run")
    yield epochs("2 ranks", settings.epochs, 2, replicated=mapped, partitioned=partitioned)
    yield epochs("4 ranks", 1, 4, partitioned=partitioned)
    if settings.device.startswith("cuda"):
        yield epochs("GPU", settings.epochs, on_device=settings, on_host=replace(settings, host_features=True))
