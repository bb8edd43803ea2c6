"""`thanos-gnn check`."""

import os
import shutil
from typing import Any

import typer

from thanos_gnn.harness.commands.options import with_settings
from thanos_gnn.harness.devices import choose_device
from thanos_gnn.harness.errors import blaming_options
from thanos_gnn.harness.reporting.tables import show_table
from thanos_gnn.kernels import check as kernels
from thanos_gnn.kernels.backend import BACKENDS, obstacle

check_kernels = blaming_options()(kernels.check_kernels)


@with_settings(only=("device", "backend"), backend="all that can run")
def check(given: dict[str, Any]) -> None:
    """Compare every kernel with the float64 reference; exit with 1 on a mismatch."""
    device = choose_device(given.get("device", "auto"))
    comparisons = check_kernels(device, given.get("backend"))
    rows = [
        {
            "Back end": c.backend,
            "Operation": c.operation,
            "Error": f"{c.error:.2g}",
            "Tolerance": f"{c.tolerance:.2g}",
            "Result": "ok" if c.ok else f"MISMATCH {c.note}",
        }
        for c in comparisons
    ]
    show_table("Kernels against the reference", rows)
    for name in BACKENDS:
        if "backend" not in given and (cause := obstacle(name, device)):
            print(f"The {name} back end was skipped: it {cause}.")
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    if not compiler and any(c.backend == "triton" and not c.ok for c in comparisons):
        print("Triton needs a C compiler and found none: install gcc or clang, set CC, or use --backend torch.")
    if not all(comparison.ok for comparison in comparisons):
        raise typer.Exit(1)
