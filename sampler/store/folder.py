"""A folder of `.npy` files that is mapped into memory. docs/disk.md gives the format."""

import errno
import json
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.sampler.checksums import crc32, file_crc32
from thanos_gnn.sampler.formats import current_format, upgraded
from thanos_gnn.sampler.memory import runs_of
from thanos_gnn.sampler.rows import OPTIONAL, Rows
from thanos_gnn.sampler.store.read_only import as_tensor
from thanos_gnn.sampler.types import Types
from thanos_gnn.sampler.validation import check_edges, with_optional

MANIFEST, CHECKED = "graph.json", ".checked"
ALWAYS_CHECKED = 2**24
"""A file of up to so many bytes is read through whenever its folder is opened."""

_unwritten: dict[Path, str] = {}
"""What `CHECKED` would say, for each folder that cannot be written to."""


class Folder:
    """Refuses a folder that is damaged. A large file is read through only if it was touched since it last passed.

    A checksum says nothing of who wrote a file, so at that reading the graph's edges are checked too.
    """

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
            if "indptr" in self:
                self.rows(read_edges=True)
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

    def rows(self, read_edges: bool = False) -> Rows:
        """The graph. Its offsets and lengths are always checked, since the kernels trust them."""
        try:
            indptr, indices, degrees = self["indptr"], self["indices"], self["degrees"]
            if not _offsets_fit(indptr, indices, degrees):
                raise ValueError("indptr.npy, degrees.npy and indices.npy do not fit each other")
            bare = Rows(indptr, indices, types=_read_types(self.manifest["types"]))
            rows = with_optional(bare, {name: self[name] for name in OPTIONAL if name in self})
            if read_edges:
                check_edges(rows)
            return rows.knowing(padded_degrees=degrees, fingerprint=self.manifest["fingerprint"])
        except (ValueError, TypeError) as error:
            raise self.damaged(str(error)) from None
        except LookupError:
            raise self.damaged(f"{MANIFEST} does not describe a graph") from None

    @property
    def graph_identity(self) -> list[Any]:
        """Equal for two folders with the same rows, types, times and edge order."""
        optional = [self.manifest["files"].get(f"{name}.npy") for name in OPTIONAL]
        return [self.manifest["fingerprint"], self.manifest["types"], *optional]


def write_folder(
    path: str | os.PathLike[str],
    graph: Rows | None,
    arrays: Mapping[str, np.ndarray | Tensor] = {},
    facts: Mapping[str, Any] = {},
    dtypes: Mapping[str, Any] = {},
    wrote: Callable[[int], object] = lambda size: None,
) -> None:
    """Make the new folder `path`. Its manifest, which has the `facts`, comes last, and a failed write leaves nothing.

    An array that is named in `dtypes` is stored as that type. `wrote` is told the bytes of each write.
    """
    if graph is not None:
        optional = {name: values for name in OPTIONAL if (values := getattr(graph, name)) is not None}
        rows = {"indptr": graph.offsets, "indices": graph.indices, "degrees": graph.padded_degrees}
        arrays = {**rows, **optional, **arrays}
        facts = {"fingerprint": graph.fingerprint, "types": _listed_types(graph.types), **facts}
    path = Path(path).expanduser()
    path.mkdir()
    try:
        files = {f"{name}.npy": _write(path / f"{name}.npy", arrays[name], dtypes.get(name), wrote) for name in arrays}
        manifest = {"format": current_format("mapped graph"), **facts, "files": files}
        with (path / MANIFEST).open("w") as text:
            json.dump(manifest | {"checksum": _checksum(manifest)}, text, indent=1)
            text.flush()
            os.fsync(text.fileno())
        (path / CHECKED).write_text("".join(_status(path / name, files[name]["crc32"]) for name in files))
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise


def _write(path: Path, values: np.ndarray | Tensor, dtype: Any, wrote: Callable[[int], object]) -> dict[str, int]:
    """A few megabytes at a time. Returns the file's entry in the manifest."""
    dtype = np.dtype(dtype or _as_array(values[:0]).dtype)
    with path.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": tuple(values.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for run in runs_of(values):
            wrote(file.write(np.ascontiguousarray(_as_array(values[run]), dtype).tobytes()))
        file.flush()
        os.fsync(file.fileno())
    return {"bytes": path.stat().st_size, "crc32": file_crc32(path)}


def _as_array(values: np.ndarray | Tensor) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else values


def _listed_types(types: Types | None) -> dict[str, Any] | None:
    """As lists, because the manifest's checksum sorts a dict, and the order of the types numbers the nodes."""
    return None if types is None else {"nodes": list(types.num_nodes.items()), "edges": types.edge_types}


def _read_types(listed: dict[str, Any] | None) -> Types | None:
    return None if listed is None else Types(dict(listed["nodes"]), tuple(map(tuple, listed["edges"])))


def _offsets_fit(indptr: Tensor, indices: Tensor, degrees: Tensor) -> bool:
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
        np.array_equal(stops[run] - starts[run], counts[run]) and (starts[run] <= stops[run]).all()
        for run in runs_of(counts)
    )


def _status(file: Path, crc: int) -> str:
    status = file.stat()
    return f"{file.name} {crc} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"


def _checksum(manifest: Mapping[str, Any]) -> int:
    return crc32([json.dumps(manifest, sort_keys=True)])
