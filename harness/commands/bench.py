"""`thanos-gnn bench`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thanos_gnn.harness.commands.options import Out, listed, with_settings


@with_settings(without=("model", "sampler"), epochs=5)
def bench(
    given: dict[str, Any],
    models: Annotated[str, typer.Option(help="Models, with commas between.")] = "gcn,gat",
    samplers: Annotated[str, typer.Option(help="Samplers, likewise.")] = "vanilla,graphsage,bandit,thanos",
    budget: Annotated[float, typer.Option(help="Seconds of timed training a row.")] = 30,
    out: Out = Path("runs/bench"),
) -> None:
    """The efficiency table: feature nodes, memory and time an epoch."""
    from thanos_gnn.harness.benchmarks.efficiency import efficiency

    if not efficiency(given, listed(models), listed(samplers), budget, out):
        raise typer.Exit(1)
