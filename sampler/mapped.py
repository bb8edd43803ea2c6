"""A folder of `.npy` files that is mapped into memory. docs/disk.md gives the format."""

import errno
import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from thanos_gnn.sampler.formats import current_format, upgraded
from thanos_gnn.sampler.read_only import as_tensor

MANIFEST, CHECKED = "graph.json", ".checked"
ALWAYS_CHECKED = 2**24
"""A file of up to so many bytes is read through whenever its folder is opened."""

_BYTES_AT_ONCE = 2**24
_unwritten: dict[Path, str] = {}
"""What `CHECKED` would say, for each folder that cannot be written to."""


class Folder:
    """Refuses a folder that is damaged. A large file is read through only if it was touched since it last passed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        if not (self.path / MANIFEST).is_file():
            raise ValueError(f"{self.path} has no {MANIFEST}; give a folder that `thanos-gnn convert` wrote")
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
            version = manifest["format"]
        except (ValueError, LookupError, TypeError):
            raise self.damaged(f"{MANIFEST} cannot be read") from None
        self.manifest: dict[str, Any] = upgraded("mapped graph", manifest, version, self.path)
        if manifest.pop("checksum", None) != _seal(manifest):
            raise self.damaged(f"{MANIFEST} was changed")
        self._check_files()

    def damaged(self, cause: str) -> ValueError:
        return ValueError(f"{self.path} is damaged: {cause}; restore it, or run `thanos-gnn convert` again")

    def _check_files(self) -> None:
        passed, stamps = "", []
        with suppress(OSError):
            passed = (self.path / CHECKED).read_text(errors="replace")
        passed = _unwritten.get(self.path, passed)
        for name, expected in self.manifest["files"].items():
            if not (file := self.path / name).is_file():
                raise self.damaged(f"{name} is missing")
            if (size := file.stat().st_size) != expected["bytes"]:
                raise self.damaged(f"{name} has {size:,} bytes, not {expected['bytes']:,}")
            stamps.append(stamp := _stamp(file, expected["crc32"]))
            if (size <= ALWAYS_CHECKED or stamp not in passed) and _crc(file) != expected["crc32"]:
                raise self.damaged(f"the contents of {name} have changed")
        if passed != "".join(stamps):
            try:
                (self.path / CHECKED).write_text("".join(stamps))
            except OSError:
                _unwritten[self.path] = "".join(stamps)

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self.manifest["files"]

    def __getitem__(self, name: str) -> Tensor:
        """Processes share its pages, and nothing that is done to it reaches the file."""
        file = self.path / f"{name}.npy"
        try:
            return as_tensor(np.load(file, mmap_mode="c"))
        except OSError as error:  # the system will not promise room for a private copy of more than its memory
            if error.errno != errno.ENOMEM:
                raise
            return as_tensor(np.load(file, mmap_mode="r"))


def write_folder(
    path: str | os.PathLike[str],
    arrays: Mapping[str, tuple[np.ndarray, Any]],
    facts: Mapping[str, Any],
    wrote: Callable[[int], object] = lambda size: None,
) -> None:
    """Fill the new folder `path`. Each array is stored as the type beside it, and `facts` go into the manifest.

    `wrote` is told the bytes of each write.
    """
    path = Path(path)
    path.mkdir()
    files = {}
    for name, (values, dtype) in arrays.items():
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": values.shape}
        with (stored := path / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for rows in runs_of(values):
                wrote(file.write(np.ascontiguousarray(values[rows], dtype).tobytes()))
            file.flush()
            os.fsync(file.fileno())
        files[stored.name] = {"bytes": stored.stat().st_size, "crc32": _crc(stored)}
    manifest = {"format": current_format("mapped graph"), **facts, "files": files}
    with (path / MANIFEST).open("w") as text:
        json.dump(manifest | {"checksum": _seal(manifest)}, text, indent=1)
        text.flush()
        os.fsync(text.fileno())
    (path / CHECKED).write_text("".join(_stamp(path / name, own["crc32"]) for name, own in files.items()))


def runs_of(values: Any) -> Iterator[slice]:
    """All rows of an array or tensor, a few megabytes at a time."""
    step = max(_BYTES_AT_ONCE // max(values[:1].nbytes, 1), 1)
    return (slice(first, first + step) for first in range(0, len(values), step))


def _stamp(file: Path, crc: int) -> str:
    status = file.stat()
    return f"{file.name} {crc} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"


def _crc(file: Path) -> int:
    value = 0
    with file.open("rb") as stream:
        while chunk := stream.read(2**20):
            value = zlib.crc32(chunk, value)
    return value


def _seal(manifest: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
