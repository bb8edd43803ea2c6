"""`thanos-gnn compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thanos_gnn.harness.commands.options import Out, require_data, with_settings


@with_settings(
    without=("sampler", "seed"), dataset="none", hidden=64, lr=0.01, epochs="enough for 300 steps, at most 50"
)
def compare(
    given: dict[str, Any],
    seeds: Annotated[int, typer.Option(min=2, help="Runs of each sampler.")] = 3,
    out: Out = Path("runs/compare"),
) -> None:
    """Short runs of every sampler on one graph: score against time and feature nodes."""
    from thanos_gnn.harness.experiments.compare import run
    from thanos_gnn.harness.experiments.runner import Request
    from thanos_gnn.harness.training import resolve

    require_data(given)
    dataset = resolve(**given).dataset
    given.pop("dataset", None)
    run(Request(out, given, [dataset], seeds))
    print(f"saved in {out}")
