"""`thanos-gnn convert`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thanos_gnn.harness.commands.options import READING, require_data, with_settings


@with_settings(only=READING, dataset="none")
def convert(
    given: dict[str, Any],
    out: Annotated[Path, typer.Option(help="The new folder.", show_default=False)],
    half: Annotated[bool, typer.Option("--half", help="Store features in 16 bits.", show_default="off")] = False,
    like: Annotated[
        Path | None, typer.Option(help="Read it as this run read its graph, to predict on it.", show_default="none")
    ] = None,
) -> None:
    """Write a graph of any size as a folder that --dataset maps into memory without reading it."""
    from thanos_gnn.harness.datasets.summary import summary
    from thanos_gnn.harness.training.convert import convert

    require_data(given)
    print(f"{summary(convert(given, out, half, like))}\n\nsaved in {out}")
