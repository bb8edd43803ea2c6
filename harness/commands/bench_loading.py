"""`thanos-gnn bench-loading`."""

from pathlib import Path
from typing import Annotated

import typer

from thanos_gnn.harness.commands.options import Out


def bench_loading(
    edges: Annotated[int, typer.Option(min=10_000, help="The larger size; the smaller is a quarter.")] = 10_000_000,
    repeats: Annotated[int, typer.Option(min=1, help="Loads of each file.")] = 3,
    out: Out = Path("runs/loading"),
) -> None:
    """Time and memory to load synthetic tables from CSV, gzip and Parquet."""
    from thanos_gnn.harness.benchmarks.loading import bench_loading

    bench_loading(edges, repeats, out)
