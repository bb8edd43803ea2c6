"""Named data sets kept as CSC in one uncompressed `.npz` each, which NumPy reads straight into place."""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from thanos_gnn.harness.datasets.dataset import Nodes
from thanos_gnn.harness.datasets.download import NotHere, required_files
from thanos_gnn.harness.datasets.memory import require_memory, spill_folder
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.files import continue_file, one_command, replacing, taking_turns
from thanos_gnn.sampler import Graph

VERSION = 1
"""Part of each file's name. Raise it when the format changes, or what a reader or generator returns."""

_DAMAGE = (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile)


class _Outdated(ValueError):
    """The cache is ours, but may not hold what today's files do."""


class _NoSources(_Outdated):
    """Earlier releases did not record them."""


def cached(
    data_root: Path, key: str, build: Callable[[], tuple[Graph, Nodes]], generated: bool = False
) -> tuple[Graph, Nodes]:
    """What `build` returns, from the cache where it is there, whole and made from today's files.

    A `generated` graph has no files. Of several processes, the first builds it and the others wait.
    """
    if spill_folder() is not None:  # the cache would be read into memory, or be one more copy on disk
        return build()
    path = data_root / "cache" / f"{key}.v{VERSION}.npz"

    def read_current() -> tuple[Graph, Nodes]:
        if not generated:
            _check_sources(path, data_root)
        return _read(path, key)

    with suppress(*_DAMAGE):
        return read_current()
    with taking_turns(path), one_command():
        try:
            return read_current()
        except UserError:
            raise
        except _DAMAGE as error:
            problem = error
        if isinstance(problem, _Outdated):
            continue_file(path)
        if isinstance(problem, _NoSources):
            with suppress(NotHere):
                return _build(path, data_root, build, offline=True)
            try:
                return _read(path, key)  # the files were deleted to save room, so the cache is all that there is
            except UserError:
                raise
            except _DAMAGE as error:
                problem = error
        if path.is_file():
            say(f"Rebuilding {path}, which cannot be used: {problem}")
        return _build(path, data_root, build, offline=False)


def _build(path: Path, data_root: Path, build: Callable[[], tuple[Graph, Nodes]], offline: bool) -> tuple[Graph, Nodes]:
    with required_files(offline) as files:
        graph, nodes = build()
    try:
        sources = {os.path.relpath(file, data_root): [_stamp(file), _digest(file)] for file in files}
        _write(path, graph, nodes, sources)
    except OSError as error:
        say(f"Going on without a cache: {error}")
    return graph, nodes


def _stamp(file: Path) -> str:
    return f"{file.stat().st_size} {file.stat().st_mtime_ns}"


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _check_sources(path: Path, data_root: Path) -> None:
    """The files that it was made from may have been copied, or deleted to save room."""
    with path.open("rb") as file, np.load(file) as arrays:
        if "indptr" in arrays.files and "sources" not in arrays.files:
            raise _NoSources
        for name, (stamp, digest) in json.loads(str(arrays["sources"])).items():
            if (source := data_root / name).is_file() and _stamp(source) != stamp and _digest(source) != digest:
                raise _Outdated(f"{source} has changed")


def _read(path: Path, key: str) -> tuple[Graph, Nodes]:
    require_memory(path.stat().st_size, key)
    with path.open("rb") as file, np.load(file) as arrays:
        split = (arrays["train"], arrays["val"], arrays["test"]) if "train" in arrays.files else None
        graph = Graph(torch.from_numpy(arrays["indptr"]), torch.from_numpy(arrays["indices"]))
        return graph, Nodes(arrays["x"], arrays["y"], split)


def _write(path: Path, graph: Graph, nodes: Nodes, sources: dict[str, list[str]]) -> None:
    arrays: dict = {
        "sources": json.dumps(sources),
        "indptr": graph.indptr.numpy(),
        "indices": graph.indices.numpy(),
        "x": nodes.x,
        "y": nodes.y,
    }
    if nodes.split:
        arrays.update(zip(("train", "val", "test"), nodes.split, strict=True))
    with replacing(path) as scratch:
        np.savez(scratch, **arrays)
