"""`thanos-gnn predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from thanos_gnn.harness.commands.options import At, Run, RunOrOut, with_moved_settings


@with_moved_settings
def predict(
    given: dict[str, Any],
    run: Run,
    out: RunOrOut = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Classes: add a column for each class.", show_default="off")
    ] = False,
    pairs: Annotated[
        Path | None, typer.Option(help="Links: score the pairs in this table.", show_default="none")
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="Links: list each source's likeliest new ones.", show_default="10")
    ] = None,
    at: At = None,
) -> None:
    """Write predictions.csv and predictions.parquet, for the run's graph or another with the same features."""
    from thanos_gnn.harness.training.predict import predict
    from thanos_gnn.harness.training.ranks import joined

    with joined():
        asked = {"probabilities": probabilities, "pairs": pairs, "top": top}
        path = predict(run, out and out / "predictions.csv", at, **asked | given)
    print(f"saved {path}")
