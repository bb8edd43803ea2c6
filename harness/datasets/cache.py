"""Named data sets kept as CSC in one uncompressed `.npz` each, which NumPy reads straight into place."""

import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from thanos_gnn.harness.datasets.dataset import Nodes
from thanos_gnn.harness.datasets.memory import require_memory, spill_folder
from thanos_gnn.harness.reporting.files import replacing
from thanos_gnn.sampler import Graph

VERSION = 1
"""Part of each file's name. Raise it when the format changes, or what a reader or generator returns."""


def cached(data_root: Path, key: str, build: Callable[[], tuple[Graph, Nodes]]) -> tuple[Graph, Nodes]:
    """What `build` returns, from the cache where it is there and whole."""
    if spill_folder() is not None:  # the cache would be read into memory, or be one more copy on disk
        return build()
    path = data_root / "cache" / f"{key}.v{VERSION}.npz"
    if path.is_file():
        require_memory(path.stat().st_size, key)
        try:
            return _read(path)
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            print(f"Rebuilding {path}, which cannot be read: {error}", file=sys.stderr)
    graph, nodes = build()
    try:
        _write(path, graph, nodes)
    except OSError as error:
        print(f"Going on without a cache of {key}: {error}", file=sys.stderr)
    return graph, nodes


def _read(path: Path) -> tuple[Graph, Nodes]:
    with path.open("rb") as file, np.load(file) as arrays:
        split = (arrays["train"], arrays["val"], arrays["test"]) if "train" in arrays.files else None
        return Graph.from_csc(arrays["indptr"], arrays["indices"]), Nodes(arrays["x"], arrays["y"], split)


def _write(path: Path, graph: Graph, nodes: Nodes) -> None:
    arrays: dict = {
        "indptr": graph.indptr.numpy(),
        "indices": graph.indices.numpy(),
        "x": nodes.x,
        "y": nodes.y,
    }
    if nodes.split:
        arrays.update(zip(("train", "val", "test"), nodes.split, strict=True))
    with replacing(path) as scratch:
        np.savez(scratch, **arrays)
