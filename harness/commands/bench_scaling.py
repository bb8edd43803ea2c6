"""`thanos-gnn bench-scaling`."""

from pathlib import Path
from typing import Any

from thanos_gnn.harness.commands.options import Out, with_settings
from thanos_gnn.harness.training import resolve


@with_settings(only=("scale", "data_root", "device", "epochs"), epochs=3)
def bench_scaling(given: dict[str, Any], out: Out = Path("runs/scaling")) -> None:
    """Time and memory on products-shaped: converted, mapped from disk, partitioned, and with features on the host."""
    from thanos_gnn.harness.benchmarks.scaling import bench_scaling

    bench_scaling(resolve(**{"epochs": 3} | given), out)
