"""A run's checkpoint: tensors and plain values in one file, which loads without running pickled code."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from thanos_gnn.harness.datasets.schema import check_version
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.reporting.files import replacing
from thanos_gnn.harness.training.loop import History
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.sampler.formats import current_format, upgraded

FORMAT = current_format("checkpoint")
NAME = "checkpoint.pt"


@dataclass
class Checkpoint:
    settings: Settings
    schema: dict[str, Any]
    history: History
    trainer: dict[str, Any]

    def save(self, folder: Path) -> None:
        stored = {
            "format": FORMAT,
            "settings": self.settings.as_dict(),
            "schema": self.schema,
            "history": vars(self.history),
            "trainer": self.trainer,
        }
        with replacing(folder / NAME) as scratch, scratch.open("wb") as file:
            torch.save(stored, file)

    @classmethod
    def load(cls, folder: Path) -> "Checkpoint":
        path = folder / NAME
        if not path.is_file():
            raise UserError(f"{path} does not exist; give the --out folder of a `thanos-gnn train` run")
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
            version = stored["format"]
        except (RuntimeError, pickle.UnpicklingError, EOFError, OSError, LookupError, TypeError, ValueError):
            raise UserError(f"{path} is damaged or is no checkpoint; restore it or train again") from None
        with blaming_options():
            stored = upgraded("checkpoint", stored, version, path)
        if unknown := stored["settings"].keys() - Settings.__dataclass_fields__.keys():
            raise UserError(f"{path} has the newer settings {', '.join(sorted(unknown))}; upgrade thanos-gnn")
        return cls(
            Settings(**stored["settings"]),
            check_version(stored["schema"]),
            History(**stored["history"]),
            stored["trainer"],
        )
