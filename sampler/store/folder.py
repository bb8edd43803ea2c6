"""A folder of `.npy` files that is mapped into memory. docs/disk.md gives the format."""

import errno
import json
import math
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.sampler.checksums import crc32, file_crc32
from thanos_gnn.sampler.formats import current_format, upgraded
from thanos_gnn.sampler.memory import reserve, runs_of
from thanos_gnn.sampler.rows import Rows
from thanos_gnn.sampler.store.read_only import as_tensor
from thanos_gnn.sampler.types import Types, bounds

MANIFEST, CHECKED = "graph.json", ".checked"
ALWAYS_CHECKED = 2**24
"""A file of up to so many bytes is read through whenever its folder is opened."""

_HEADER_BYTES = 128
"""The same for every shape, so that an array can grow in its file."""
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
        checksum = manifest.pop("checksum", None)
        self.manifest: dict[str, Any] = upgraded("mapped graph", manifest, version, self.path)
        if checksum != _checksum(manifest):
            raise self.damaged(f"{MANIFEST} was changed")
        self._check_files()

    def damaged(self, cause: str) -> ValueError:
        return ValueError(f"{self.path} is damaged: {cause}; restore it, or run `thanos-gnn convert` again")

    def _check_files(self) -> None:
        passed, statuses = "", []
        with suppress(OSError):
            passed = (self.path / CHECKED).read_text(errors="replace")
        passed = _unwritten.get(self.path, passed)
        for name, expected in self.manifest["files"].items():
            if not (file := self.path / name).is_file():
                raise self.damaged(f"{name} is missing")
            if (size := file.stat().st_size) != expected["bytes"]:
                raise self.damaged(f"{name} has {size:,} bytes, not {expected['bytes']:,}")
            statuses.append(status := _status(file, expected["crc32"]))
            if (size <= ALWAYS_CHECKED or status not in passed) and file_crc32(file) != expected["crc32"]:
                raise self.damaged(f"the contents of {name} have changed")
        if passed != "".join(statuses):
            try:
                (self.path / CHECKED).write_text("".join(statuses))
            except OSError:
                _unwritten[self.path] = "".join(statuses)

    def __contains__(self, name: str) -> bool:
        return f"{name}.npy" in self.manifest["files"]

    def __getitem__(self, name: str) -> Tensor:
        """Processes share its pages, and nothing that is done to it reaches the file."""
        file = self.path / f"{name}.npy"
        try:
            return as_tensor(np.load(file, mmap_mode="c"))
        except OSError as error:  # the system will not promise a private copy that is larger than its memory
            if error.errno != errno.ENOMEM:
                raise
            return as_tensor(np.load(file, mmap_mode="r"))

    def rows(self) -> Rows:
        """The graph. Its offsets are checked, since the kernels trust them, but no edge is read."""
        indptr, indices, degrees = self["indptr"], self["indices"], self["degrees"]
        if not _offsets_fit(indptr, indices, degrees, self.manifest["max_degree"]):
            raise self.damaged("indptr.npy, degrees.npy and indices.npy do not fit each other")
        bare = Rows(indptr, indices, types=_read_types(self.manifest["types"]))
        if bare.num_rows != bounds(bare.layout.rows)[-1]:
            raise self.damaged("indptr.npy does not fit the types")
        optional: dict[str, Any] = {name: self[name] for name in bare.optional_lengths if name in self}
        for name, values in optional.items():
            if (values.dtype, values.shape) != (torch.int64, (bare.optional_lengths[name],)):
                raise self.damaged(f"{name}.npy does not fit the graph")
        known = {name: self.manifest[name] for name in ("max_degree", "fingerprint")}
        return replace(bare, **optional).knowing(padded_degrees=degrees, **known)


class FolderWriter:
    """Fills the new folder `path`, which cannot be opened before `finish`. `wrote` is told the bytes of each write."""

    def __init__(self, path: str | os.PathLike[str], wrote: Callable[[int], object] = lambda size: None) -> None:
        self.path, self._wrote = Path(path).expanduser(), wrote
        self.path.mkdir()
        self._layouts: dict[str, tuple[np.dtype, tuple[int, ...]]] = {}
        self._facts: dict[str, Any] = {}

    def append(self, name: str, values: np.ndarray | Tensor, dtype: Any = None) -> None:
        """Add rows to the array `name`. Its first rows, or the `dtype` that comes with them, decide its type."""
        if name not in self._layouts:
            self._lay_out(name, dtype or _as_array(values[:0]).dtype, 0, *values.shape[1:])
        dtype, (count, *row) = self._layouts[name]
        if list(values.shape[1:]) != row:
            raise ValueError(f"the rows of {name} have shape {row}; got {list(values.shape[1:])}")
        with self._file(name).open("ab") as file:
            for run in runs_of(values):
                self._wrote(file.write(np.ascontiguousarray(_as_array(values[run]), dtype).tobytes()))
        self._lay_out(name, dtype, count + len(values), *row)

    def create(self, name: str, dtype: Any, *shape: int) -> np.ndarray:
        """The new array `name` as zeros, to be filled in any order."""
        self._lay_out(name, dtype, *shape)
        with self._file(name).open("r+b") as file:
            reserve(file, _HEADER_BYTES + math.prod(shape) * np.dtype(dtype).itemsize, self.path)
        return self[name]

    def __getitem__(self, name: str) -> np.ndarray:
        """The array as it stands, mapped from its file, which a change reaches."""
        return np.asarray(np.load(self._file(name), mmap_mode="r+"))

    def add_graph(self, graph: Rows) -> None:
        """All that `Folder.rows` reads, less the arrays that are here already."""
        arrays = {"indptr": graph.offsets, "indices": graph.indices, "degrees": graph.padded_degrees}
        for name, values in (arrays | {name: getattr(graph, name) for name in graph.optional_lengths}).items():
            if values is not None and name not in self._layouts:
                self.append(name, values)
        types = _listed_types(graph.types)
        self._facts = {"max_degree": graph.max_degree, "fingerprint": graph.fingerprint, "types": types}

    def finish(self, facts: Mapping[str, Any] | None = None) -> None:
        """Put the arrays on the disk, and then the manifest, with these `facts` in it."""
        files = {}
        for file in map(self._file, self._layouts):
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())
            files[file.name] = {"bytes": file.stat().st_size, "crc32": file_crc32(file)}
        manifest = {"format": current_format("mapped graph"), **self._facts, **(facts or {}), "files": files}
        with (self.path / MANIFEST).open("w") as text:
            json.dump(manifest | {"checksum": _checksum(manifest)}, text, indent=1)
            text.flush()
            os.fsync(text.fileno())
        (self.path / CHECKED).write_text("".join(_status(self.path / name, files[name]["crc32"]) for name in files))

    def _file(self, name: str) -> Path:
        return self.path / f"{name}.npy"

    def _lay_out(self, name: str, dtype: Any, *shape: int) -> None:
        """Write the header of version 1.0 of NumPy's format."""
        dtype, shape = np.dtype(dtype), tuple(map(int, shape))
        magic, text = np.lib.format.magic(1, 0), repr({"descr": dtype.str, "fortran_order": False, "shape": shape})
        length = _HEADER_BYTES - len(magic) - 2
        with self._file(name).open("r+b" if name in self._layouts else "wb") as file:
            file.write(magic + length.to_bytes(2, "little") + f"{text:<{length - 1}}\n".encode())
        self._layouts[name] = dtype, shape


def save_graph(graph: Rows, path: str | os.PathLike[str]) -> None:
    """A new folder with the graph alone. A failed write leaves none."""
    writer = FolderWriter(path)
    try:
        writer.add_graph(graph)
        writer.finish()
    except BaseException:
        shutil.rmtree(writer.path, ignore_errors=True)
        raise


def _as_array(values: np.ndarray | Tensor) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else values


def _listed_types(types: Types | None) -> dict[str, Any] | None:
    """As lists, because the manifest's checksum sorts a dict, and the order of the types numbers the nodes."""
    return None if types is None else {"nodes": list(types.num_nodes.items()), "edges": types.edge_types}


def _read_types(listed: dict[str, Any] | None) -> Types | None:
    return None if listed is None else Types(dict(listed["nodes"]), tuple(map(tuple, listed["edges"])))


def _offsets_fit(indptr: Tensor, indices: Tensor, degrees: Tensor, max_degree: int) -> bool:
    """Whether a folder's rows lie within its edges."""
    offsets, counts = indptr.numpy(), degrees.numpy()
    if not (
        offsets.dtype == counts.dtype == np.int64
        and indices.dtype in (torch.int32, torch.int64)
        and offsets.shape == counts.shape == (max(offsets.size, 1),)
        and (offsets[0], counts[-1], (offsets[-1],)) == (0, 0, indices.shape)
    ):
        return False
    starts, stops, counts = offsets[:-1], offsets[1:], counts[:-1]
    return all(
        np.array_equal(stops[run] - starts[run], some := counts[run]) and 0 <= some.min() <= some.max() <= max_degree
        for run in runs_of(counts)
    )


def _status(file: Path, crc: int) -> str:
    status = file.stat()
    return f"{file.name} {crc} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"


def _checksum(manifest: Mapping[str, Any]) -> int:
    return crc32([json.dumps(manifest, sort_keys=True)])
