"""A run's checkpoint: tensors and plain values in one file, which loads without running pickled code."""

import os
import pickle
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from thanos_gnn.harness.datasets.schema import check_version
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.reporting.files import StrPath, replacing
from thanos_gnn.harness.training.loop import TrainingLog
from thanos_gnn.harness.training.settings import Settings
from thanos_gnn.sampler.formats import current_format, upgraded

FORMAT = current_format("checkpoint")
NAME = "checkpoint.pt"

_SEAL_BYTES = 14
"""No power of two, so that no one flipped bit can say that there is no seal."""
_DAMAGE = (
    *(RuntimeError, EOFError, OSError, LookupError, TypeError, ValueError),
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error),
)


@dataclass
class Checkpoint:
    """All that a run stores in order to resume and to predict."""

    settings: Settings
    schema: dict[str, Any]
    history: TrainingLog
    trainer: dict[str, Any]
    checksums: dict[str, str] = field(default_factory=dict)
    """Those of the data set, as far as they are known."""

    def save(self, folder: StrPath) -> None:
        stored = {
            "format": FORMAT,
            "settings": self.settings.as_dict(),
            "schema": self.schema,
            "history": vars(self.history),
            "trainer": self.trainer,
            "checksums": self.checksums,
        }
        with replacing(Path(folder, NAME)) as scratch, scratch.open("w+b") as file:
            torch.save(stored, file)
            file.seek(-2, os.SEEK_END)  # a zip file ends with the length of its comment, and then with that
            file.write(_SEAL_BYTES.to_bytes(2, "little"))
            file.flush()
            file.write(_seal(scratch, file.tell()))

    @classmethod
    def load(cls, folder: StrPath) -> "Checkpoint":
        path = Path(folder, NAME)
        if not path.is_file():
            raise UserError(f"{path} does not exist; give the --out folder of a `thanos-gnn train` run")
        try:
            _check_whole(path)
            stored = torch.load(path, map_location="cpu", weights_only=True)
            version, _ = stored["format"], stored["settings"]
        except _DAMAGE:
            raise UserError(f"{path} is damaged or is no checkpoint; restore it or train again") from None
        with blaming_options():
            stored = upgraded("checkpoint", stored, version, path)
        if unknown := stored["settings"].keys() - Settings.__dataclass_fields__.keys():
            raise UserError(f"{path} has the newer settings {', '.join(sorted(unknown))}; upgrade thanos-gnn")
        return cls(
            Settings(**stored["settings"]),
            check_version(stored["schema"]),
            TrainingLog(**stored["history"]),
            stored["trainer"],
            stored["checksums"],
        )


def _seal(path: Path, length: int) -> bytes:
    """The checksum of the file's first `length` bytes."""
    value = 0
    with path.open("rb") as file:
        for start in range(0, length, 2**20):
            value = zlib.crc32(file.read(min(2**20, length - start)), value)
    return b"crc32 %08x" % value


def _check_whole(path: Path) -> None:
    """torch checks nothing. A file without our seal, as of format 1, still has a checksum for each of its parts."""
    with zipfile.ZipFile(path) as archive:
        seal = archive.comment
        if seal != _seal(path, path.stat().st_size - _SEAL_BYTES) if seal else archive.testzip():
            raise ValueError("a checksum differs")
