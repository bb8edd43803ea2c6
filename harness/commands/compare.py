"""`thanos-gnn compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thanos_gnn.harness.commands.options import Out, with_settings


@with_settings(without=("dataset", "sampler", "seed"), hidden=64, lr=0.01, epochs="enough for 300 steps, at most 50")
def compare(
    given: dict[str, Any],
    dataset: Annotated[
        str, typer.Option(help="A folder of CSV files, an .npz file, or a data set's name.", show_default=False)
    ],
    seeds: Annotated[int, typer.Option(min=2, help="Runs of each sampler.")] = 3,
    out: Out = Path("runs/compare"),
) -> None:
    """Short runs of every sampler on one graph: score against time and feature nodes."""
    from thanos_gnn.harness.experiments.compare import run
    from thanos_gnn.harness.experiments.runner import Request

    run(Request(out, given, [dataset], seeds))
    print(f"saved in {out}")
