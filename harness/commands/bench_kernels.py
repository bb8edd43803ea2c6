"""`thanos-gnn bench-kernels`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thanos_gnn.harness.commands.options import Out, with_settings


@with_settings(only=("dataset", "data_root", "scale", "device"))
def bench_kernels(
    given: dict[str, Any],
    budget: Annotated[float, typer.Option(help="Seconds of timing a row.")] = 1,
    out: Out = Path("runs/bench-kernels"),
) -> None:
    """Each kernel beside the torch back end on the same device and beside its copy bandwidth; and the loader."""
    from thanos_gnn.harness.benchmarks.kernel_times import bench_kernels

    if not bench_kernels(given, budget, out):
        raise typer.Exit(1)
