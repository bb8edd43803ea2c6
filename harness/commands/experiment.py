"""`thanos-gnn experiment`."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import typer

from thanos_gnn.harness.commands.options import listed, with_settings
from thanos_gnn.harness.errors import look_up
from thanos_gnn.harness.experiments import EXPERIMENTS


@with_settings(without=("dataset", "model", "sampler", "seed"))
def experiment(
    given: dict[str, Any],
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(EXPERIMENTS)}.", show_default=False)],
    dataset: Annotated[str | None, typer.Option(help="Data sets, with commas.", show_default="its own")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each setting.")] = 5,
    out: Annotated[Path, typer.Option(help="The folder to write NAME/ in.")] = Path("results"),
    redraw: Annotated[
        bool, typer.Option("--redraw", help="Keep the stored rows, whatever code made them.", show_default="off")
    ] = False,
) -> None:
    """One figure or table, as CSV and plot. It resumes if interrupted, and redraws if finished."""
    from thanos_gnn.harness.experiments.runner import Request

    run = resolve_name(f"thanos_gnn.harness.experiments.{look_up('experiment', name, EXPERIMENTS)}")
    run(Request(out / name, given, None if dataset is None else listed(dataset), seeds, redraw))
    print(f"saved in {out / name}")
