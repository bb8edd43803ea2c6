"""`thanos-gnn train`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from thanos_gnn.harness.commands.options import with_settings
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.training import Settings


@with_settings(dataset="none; it is required")
def train(
    given: dict[str, Any],
    out: Annotated[
        Path | None, typer.Option(help="The run's folder.", show_default="runs/DATASET-MODEL-SAMPLER")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.", show_default="off")] = False,
) -> None:
    """Train one model, and score it by exact inference at its best validation epoch."""
    from thanos_gnn.harness.training.run import train

    if "dataset" not in given and not (resume and out):
        raise UserError("say what to train on, such as --dataset cora or --dataset PATH")
    if out is None:
        s = Settings(**given)
        out = Path("runs") / re.sub(r"[^\w.-]", "_", f"{Path(s.dataset).resolve().stem}-{s.model}-{s.sampler}")
    if metrics := train(given, out, resume):
        summary = "{dataset}: test {metric} {test_score:.4f}, validation {val_score:.4f} at epoch {best_epoch}"
        print(f"{summary.format(**metrics)}; saved in {out}")
