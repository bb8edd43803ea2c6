"""`thanos-gnn embed`."""

from typing import Any

from thanos_gnn.harness.commands.options import At, Run, RunOrOut, with_moved_settings


@with_moved_settings
def embed(given: dict[str, Any], run: Run, out: RunOrOut = None, at: At = None) -> None:
    """Write each node's last hidden layer to embeddings.parquet."""
    from thanos_gnn.harness.training.predict import embed
    from thanos_gnn.harness.training.ranks import joined

    with joined():
        print(f"saved {embed(run, out and out / 'embeddings.parquet', at, **given)}")
