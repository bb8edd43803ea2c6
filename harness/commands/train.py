"""`thanos-gnn train`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from thanos_gnn.harness.commands.options import require_data, with_settings
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.training import resolve
from thanos_gnn.harness.training.baselines import on_test
from thanos_gnn.harness.training.default import with_default_model
from thanos_gnn.harness.training.presets import without_layers


@with_settings(
    dataset="none; give it, or --nodes and --edges",
    model="residual; gcn if you set the sampler",
    sampler="uniform for residual, else thanos",
    history="on for residual",
)
def train(
    given: dict[str, Any],
    out: Annotated[
        Path | None, typer.Option(help="The run's folder.", show_default="runs/DATASET-MODEL-SAMPLER")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.", show_default="off")] = False,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Write each epoch's record to OUT/tensorboard.", show_default="off")
    ] = False,
) -> None:
    """Train one model, and score it at its best validation epoch.

    The data set and the model may bring defaults other than those shown. What you give always wins.
    """
    from thanos_gnn.harness.training.run import train

    if not (resume and out):
        require_data(given)
    if out is None:
        s = resolve(**without_layers(with_default_model(given)))
        out = Path("runs") / re.sub(r"[^\w.-]", "_", f"{Path(s.dataset).resolve().stem}-{s.model}-{s.sampler}")
    if metrics := train(given, out, resume, tensorboard):
        if len(scores := metrics["scores"]["test"]) > 1:
            others = {name: found["test"] for name, found in metrics["baselines"].items()}
            for who, each in ({"test": scores} | others).items():
                say(f"{who}: " + "  ".join(f"{name} {value:.4f}" for name, value in each.items()))
        summary = "{dataset}: test {metric} {test_score:.4f}{0}, validation {val_score:.4f} at epoch {best_epoch}"
        print(f"{summary.format(_beside(metrics), **metrics)}; saved in {out}")


def _beside(metrics: dict[str, Any]) -> str:
    found = [f"{name} {score:.4f}" for name, score in on_test(metrics["baselines"], metrics["metric"]).items()]
    return f" ({', '.join(found)})" if found else ""
