"""`thanos-gnn inspect`."""

from typing import Any

from thanos_gnn.harness.commands.options import READING, require_data, with_settings


@with_settings(only=READING, dataset="none")
def inspect(given: dict[str, Any]) -> None:
    """Print what `train` would read: sizes, each column's role, the classes, the split, and what is left out."""
    from thanos_gnn.harness.datasets.summary import summary
    from thanos_gnn.harness.training import dataset_of, resolve

    require_data(given)
    print(summary(dataset_of(resolve(**given))))
