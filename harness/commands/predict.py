"""`thanos-gnn predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thanos_gnn.harness.commands.options import with_settings


@with_settings(
    only=("dataset", "data_root", "device", "backend", "host_features"),
    dataset="the run's",
    data_root="the run's",
    host_features="the run's",
)
def predict(
    given: dict[str, Any],
    run: Annotated[Path, typer.Option(help="The folder of a training run.", show_default=False)],
    out: Annotated[Path | None, typer.Option(help="The folder to write to.", show_default="the run's")] = None,
) -> None:
    """Write every node's class to predictions.csv, for the run's graph or another with the same features."""
    from thanos_gnn.harness.training.predict import predict

    path = (out or run) / "predictions.csv"
    predict(run, path, **given)
    print(f"saved {path}")
