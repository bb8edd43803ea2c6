"""A user's own graph, as an `.npz` of plain arrays. Shapes and sizes are checked before any is read."""

import math
import sys
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from thanos_gnn.harness.datasets.dataset import Nodes, Source, Split
from thanos_gnn.harness.datasets.edges import BYTES_PER_EDGE
from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.harness.errors import UserError

MASKS = ("train_mask", "val_mask", "test_mask")
BYTES_PER_VALUE = {"x": 5, "edge_index": BYTES_PER_EDGE / 2, "y": 32} | dict.fromkeys(MASKS, 10)
"""The working memory for each value of an array, on top of the array itself."""
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)


def read_npz(path: Path, need_labels: bool) -> Source:
    try:
        arrays = _load(path)
    except UserError:
        raise
    except DAMAGE as error:
        cause = " ".join(str(error).split())
        raise UserError(f"cannot read {path} ({cause:.100}); write it again with numpy.savez") from None
    for name in ["x", "edge_index"] + ["y"] * need_labels:
        if name not in arrays:
            raise UserError(f"{path} has no array {name!r}; write it with numpy.savez(x=, edge_index=, y=)")
    x = _features(path, arrays["x"])
    y, classes = _labels(path, arrays.get("y", np.full(len(x), -1)), len(x))
    split = _split(path, arrays, len(x), need_labels)
    return Source(_edges(path, arrays["edge_index"], len(x)), Nodes(x, y, split, classes))


def _load(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        if unused := sorted(members.keys() - BYTES_PER_VALUE.keys()):
            print(f"{path}: not using {unused}; only {', '.join(BYTES_PER_VALUE)} are read", file=sys.stderr)
        members = {name: member for name, member in members.items() if name in BYTES_PER_VALUE}
        needed = 0.0
        for name, member in members.items():
            with archive.open(member) as file:
                first = npy.read_magic(file) == (1, 0)
                shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
            if dtype.kind not in "biuf":
                found = "pickled objects" if dtype.hasobject else dtype
                raise UserError(f"{path}: {name} holds {found}; save it as a dense array of numbers")
            needed += math.prod(shape) * (dtype.itemsize + BYTES_PER_VALUE[name])
        require_memory(needed, path)
        return {name: npy.read_array(archive.open(member), allow_pickle=False) for name, member in members.items()}


def _features(path: Path, x: np.ndarray) -> np.ndarray:
    if x.ndim != 2 or not x.size:
        raise UserError(f"{path}: x has shape {list(x.shape)}; make it [nodes, features], not empty")
    with np.errstate(over="ignore"):
        single = np.ascontiguousarray(x, np.float32)
    _check(path, "x", x, np.isfinite(single), "replace it with a finite float32 number")
    return single


def _edges(path: Path, edges: np.ndarray, num_nodes: int) -> np.ndarray:
    if edges.ndim != 2 or 2 not in edges.shape:
        raise UserError(f"{path}: edge_index has shape {list(edges.shape)}; make it [2, edges]")
    valid = (edges >= 0) & (edges < num_nodes) & _whole(edges)
    _check(path, "edge_index", edges, valid, f"number the nodes from 0 to {num_nodes - 1}, as the rows of x")
    return (edges if len(edges) == 2 else edges.T).astype(np.int32, copy=False)


def _labels(path: Path, y: np.ndarray, num_nodes: int) -> tuple[np.ndarray, list[str] | None]:
    if y.ndim not in (1, 2) or len(y) != num_nodes or not y.size:
        raise UserError(
            f"{path}: y has shape {list(y.shape)}; make it [{num_nodes}], or [{num_nodes}, C] for multi-label"
        )
    missing = np.isnan(y) | (y == -1)
    if y.size > num_nodes:
        unlabelled = missing.all(1, keepdims=True)
        _check(path, "y", y, (y == 0) | (y == 1) | unlabelled, "use 0 and 1, or a whole row of -1 for no label")
        return np.where(unlabelled, np.float32(-1), y.astype(np.float32)), None
    _check(path, "y", y, missing | (y >= 0) & _whole(y), "use whole numbers from 0, or -1 for no label")
    numbers = np.full(num_nodes, -1)
    classes, numbers[~missing.ravel()] = np.unique(y[~missing], return_inverse=True)
    return numbers, [str(int(label)) for label in classes]


def _split(path: Path, arrays: dict[str, np.ndarray], num_nodes: int, complete: bool) -> Split | None:
    if not any(name in arrays for name in MASKS):
        return None
    taken = np.zeros(num_nodes, bool)
    parts = []
    for name in MASKS:
        if complete and name not in arrays:
            raise UserError(f"{path} has no {name}; give all three masks, or none for a random 60/20/20 split")
        mask = arrays.get(name, np.zeros(num_nodes, bool))
        if mask.shape != (num_nodes,):
            raise UserError(f"{path}: {name} has shape {list(mask.shape)}; make it [{num_nodes}] booleans")
        _check(path, name, mask, (mask == 0) | (mask == 1), "use booleans, not node ids")
        _check(path, name, mask, ~taken | (mask == 0), "that node is in another mask, so clear one of them")
        taken |= mask == 1
        parts.append(np.flatnonzero(mask))
    return parts[0], parts[1], parts[2]


def _whole(values: np.ndarray) -> np.ndarray | bool:
    return values.dtype.kind != "f" or np.isfinite(values) & (values == values.round())


def _check(path: Path, name: str, values: np.ndarray, valid: np.ndarray, cure: str) -> None:
    if not valid.all():
        at = np.unravel_index(valid.argmin(), valid.shape)
        raise UserError(f"{path}: {name}{list(map(int, at))} is {values[at]}; {cure}")
