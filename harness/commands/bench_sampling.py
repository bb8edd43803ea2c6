"""`thanos-gnn bench-sampling`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thanos_gnn.harness.benchmarks import PARTS
from thanos_gnn.harness.commands.options import Out, listed, with_settings


@with_settings(only=("dataset", "data_root", "scale", "device"), device="cpu")
def bench_sampling(
    given: dict[str, Any],
    peers: Annotated[Path, typer.Option(help="The folder of the peers' environments.")] = Path(".peers"),
    parts: Annotated[str, typer.Option(help="What to measure, with commas.")] = ",".join(PARTS),
    budget: Annotated[float, typer.Option(help="Seconds of timing in all, loading aside.")] = 720,
    out: Out = Path("runs/bench-sampling"),
) -> None:
    """Our samplers and loader beside their peers, by default on the CPU; exit with 1 if one fails."""
    from thanos_gnn.harness.benchmarks.sampling import bench_sampling

    if not bench_sampling(given, peers, listed(parts), budget, out):
        raise typer.Exit(1)
