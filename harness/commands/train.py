"""`thanos-gnn train`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from thanos_gnn.harness.commands.options import require_data, with_settings
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.training import resolve


@with_settings(dataset="none; give it, or --nodes and --edges")
def train(
    given: dict[str, Any],
    out: Annotated[
        Path | None, typer.Option(help="The run's folder.", show_default="runs/DATASET-MODEL-SAMPLER")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.", show_default="off")] = False,
) -> None:
    """Train one model, and score it by exact inference at its best validation epoch.

    The data set and the model may bring defaults other than those shown. What you give always wins.
    """
    from thanos_gnn.harness.training.run import train

    if not (resume and out):
        require_data(given)
    if out is None:
        s = resolve(**given)
        out = Path("runs") / re.sub(r"[^\w.-]", "_", f"{Path(s.dataset).resolve().stem}-{s.model}-{s.sampler}")
    if metrics := train(given, out, resume):
        if len(scores := metrics["scores"]["test"]) > 1:
            say("test: " + "  ".join(f"{name} {value:.4f}" for name, value in scores.items()))
        summary = "{dataset}: test {metric} {test_score:.4f}, validation {val_score:.4f} at epoch {best_epoch}"
        print(f"{summary.format(**metrics)}; saved in {out}")
