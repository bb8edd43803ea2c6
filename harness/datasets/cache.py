"""Named data sets, each kept in a folder of the format that `Graph.open` reads, with its features, labels and split."""

import hashlib
import os
import shutil
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from thanos_gnn.harness.datasets.dataset import PARTS, Nodes
from thanos_gnn.harness.datasets.download import NotHere, required_files
from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.files import naming_disk_errors, scratch_beside, set_aside, taking_turns
from thanos_gnn.sampler import Graph
from thanos_gnn.sampler.store.folder import CHECKED, MANIFEST, Folder, write_folder

VERSION = 1
"""Part of each cache's name. Raise it when what a reader or generator returns changes."""

_DAMAGE = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile)
_ARRAYS = ("indptr", "indices", "x", "y", *PARTS)
_FILES = {MANIFEST, CHECKED, "degrees.npy", *(f"{name}.npy" for name in _ARRAYS)}
_Sources = dict[str, list[str]]
"""For each file that a cache was made from, its size and time, and its SHA-256."""


class _Outdated(ValueError):
    """The cache is ours, but may not hold what today's files do."""


class _NoSources(_Outdated):
    """An `.npz` does not say which files it was made from."""


def cached(
    data_root: Path, key: str, build: Callable[[], tuple[Graph, Nodes]], generated: bool = False
) -> tuple[Graph, Nodes]:
    """What `build` returns, from the cache where it is there, whole and made from today's files.

    A `generated` graph has no files. Of several processes, the first builds it and the others wait.
    """
    folder = data_root / "cache" / f"{key}.v{VERSION}"
    with suppress(*_DAMAGE):
        return _read(_stored(folder), data_root, need_sources=not generated)
    with taking_turns(folder):
        stored = _stored(folder)
        try:
            return _read(stored, data_root, need_sources=not generated)
        except UserError:
            raise
        except _DAMAGE as error:
            problem = error
        if isinstance(problem, _NoSources):
            with suppress(NotHere):
                return _build(folder, data_root, build, problem)
            try:  # the files were deleted to save room, so the cache is all that there is
                return _read(stored, data_root, need_sources=False)
            except UserError:
                raise
            except _DAMAGE as error:
                problem = error
        if stored.exists():
            say(f"Rebuilding {stored}, which cannot be used: {problem}")
        return _build(folder, data_root, build, problem)


def _stored(folder: Path) -> Path:
    """The first two releases kept the same arrays in an `.npz`."""
    return folder if os.path.lexists(folder) else folder.with_name(f"{folder.name}.npz")


def _read(stored: Path, data_root: Path, need_sources: bool) -> tuple[Graph, Nodes]:
    """Into memory, where random reads are quicker than from a mapped file."""
    if stored.suffix != ".npz":
        folder = Folder(stored)
        _check_sources(folder.manifest["sources"], data_root)
        require_memory(sum(file["bytes"] for file in folder.manifest["files"].values()), stored)
        return _from_arrays({name: np.load(stored / f"{name}.npy") for name in _ARRAYS if name in folder})
    with stored.open("rb") as file, np.load(file) as arrays:
        if need_sources and "indptr" in arrays.files:
            raise _NoSources
        require_memory(stored.stat().st_size, stored)
        return _from_arrays(arrays)


def _from_arrays(arrays: Mapping[str, np.ndarray]) -> tuple[Graph, Nodes]:
    split = (arrays["train"], arrays["val"], arrays["test"]) if "train" in arrays else None
    graph = Graph(torch.from_numpy(arrays["indptr"]), torch.from_numpy(arrays["indices"]))
    return graph, Nodes(arrays["x"], arrays["y"], split)


def _check_sources(sources: _Sources, data_root: Path) -> None:
    """They may have been copied, or deleted to save room."""
    for name, (status, digest) in sources.items():
        if (source := data_root / name).is_file() and _status(source) != status and _digest(source) != digest:
            raise _Outdated(f"{source} has changed")


def _status(file: Path) -> str:
    return f"{file.stat().st_size} {file.stat().st_mtime_ns}"


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _build(
    folder: Path, data_root: Path, build: Callable[[], tuple[Graph, Nodes]], problem: Exception
) -> tuple[Graph, Nodes]:
    """`problem` is why what is stored cannot be used. Nothing is downloaded only to learn its sources."""
    with required_files(offline=isinstance(problem, _NoSources)) as files:
        graph, nodes = build()
    try:
        sources = {os.path.relpath(file, data_root): [_status(file), _digest(file)] for file in files}
        with naming_disk_errors(folder), scratch_beside(folder) as scratch:
            _write(scratch, graph, nodes, sources)
            _clear(_stored(folder), ours=isinstance(problem, _Outdated))
            scratch.rename(folder)
    except OSError as error:
        say(f"Going on without a cache: {error}")
    return graph, nodes


def _write(path: Path, graph: Graph, nodes: Nodes, sources: _Sources) -> None:
    arrays = dict(zip(("x", "y", *PARTS), (nodes.x, nodes.y, *(nodes.split or ())), strict=False))
    write_folder(path, graph, arrays, {"sources": sources})


def _clear(stored: Path, ours: bool) -> None:
    """Delete it only if all of it is known to be a cache."""
    if ours and stored.is_file():
        stored.unlink()
    elif ours and {path.name for path in stored.iterdir()} <= _FILES:
        shutil.rmtree(stored)
    else:
        set_aside([stored])
