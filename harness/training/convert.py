"""From any data set to a folder that is mapped into memory."""

from pathlib import Path
from typing import Any

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.datasets.mapped import open_mapped, write_mapped
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.files import FULL_DISK, StrPath, naming_disk_errors, scratch_beside
from thanos_gnn.harness.training.checkpoint import Checkpoint
from thanos_gnn.harness.training.presets import dataset_of, resolve


def convert(given: dict[str, Any], out: StrPath, half: bool = False, like: StrPath | None = None) -> Dataset:
    """Write the new folder `out`, whole or not at all, and open it. `like` is a run whose model is to read it."""
    saved = None if like is None else Checkpoint.load(like)
    settings, schema = (resolve(**given), None) if saved is None else (saved.settings.moved(given), saved.schema)
    out = Path(out).expanduser().resolve()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} exists and is not an empty folder; choose another --out, or remove it")
    with scratch_beside(out) as scratch:
        scratch.mkdir()
        with naming_disk_errors(out, FULL_DISK):
            write_mapped(dataset_of(settings, schema, scratch=scratch), scratch / "whole", half)
        (scratch / "whole").replace(out)
    return open_mapped(str(out), settings.task, False, schema)
