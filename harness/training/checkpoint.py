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
from thanos_gnn.sampler.checksums import file_crc32
from thanos_gnn.sampler.formats import current_format, upgraded

FORMAT = current_format("checkpoint")
NAME = "checkpoint.pt"

_COMMENT_BYTES = 14
"""No power of two, so that no one flipped bit can say that there is no comment."""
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
            file.write(_COMMENT_BYTES.to_bytes(2, "little"))
            file.flush()
            file.write(_checksum(scratch, file.tell()))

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


def _checksum(path: Path, length: int) -> bytes:
    """That of the file's first `length` bytes, as the zip file's comment has it."""
    return b"crc32 %08x" % file_crc32(path, length)


def _check_whole(path: Path) -> None:
    """torch checks nothing. A file without our comment, as of format 1, still has a checksum for each of its parts."""
    with zipfile.ZipFile(path) as archive:
        if archive.comment:
            is_whole = archive.comment == _checksum(path, path.stat().st_size - _COMMENT_BYTES)
        else:
            is_whole = archive.testzip() is None
        if not is_whole:
            raise ValueError("a checksum differs")
