"""A user's own graph, as an `.npz` of plain arrays. Shapes and sizes are checked before any is read."""

import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from thanos_gnn.harness.datasets.dataset import Column, Nodes, Source, Split
from thanos_gnn.harness.datasets.labels import check_classes, check_count
from thanos_gnn.harness.datasets.memory import Workspace, require_memory
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.console import progress
from thanos_gnn.sampler.memory import runs_of

MASKS = ("train_mask", "val_mask", "test_mask")
ALIASES = {"node_features": "x", "attr_matrix": "x", "edges": "edge_index", "node_labels": "y", "labels": "y"}
ALIASES |= {f"{name}s": name for name in MASKS}
SPARSE = {"attr": "x", "adj": "edge_index"}
"""Matrices in CSR form, each stored as the four arrays `PARTS`."""
PARTS = ("data", "indices", "indptr", "shape")
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)

_ROLES = {"x": "features", "edge_index": "edges", "y": "label"} | dict.fromkeys(MASKS, "split")


def read_npz(path: Path, need_labels: bool, task: str, space: Workspace) -> Source:
    try:
        arrays, columns = _load(path, task, space)
        matrices = {
            name: _sparse(path, arrays, prefix) for prefix, name in SPARSE.items() if f"{prefix}_data" in arrays
        }
    except UserError:
        raise
    except DAMAGE as error:
        cause = " ".join(str(error).split())
        raise UserError(f"cannot read {path} ({cause:.100}); write it again with numpy.savez") from None
    if "x" in matrices:
        require_memory(9 * math.prod(matrices["x"].shape), path)
        arrays["x"] = matrices["x"].astype(np.float32).toarray()
    if "edge_index" in matrices:
        arrays["edge_index"] = np.stack(matrices["edge_index"].nonzero())
    for name in ("edge_index", "y") if need_labels else ("edge_index",):
        if name not in arrays:
            raise UserError(f"{path} has no array {name!r}; write it with numpy.savez(x=, edge_index=, y=)")
    if "x" in arrays:
        x = _features(path, arrays["x"], space)
    else:
        x = np.empty((_count_nodes(path, arrays.get("y"), matrices.get("edge_index"), arrays["edge_index"]), 0))
    notes, classes = [], None
    if task == "regression":
        y = _targets(path, arrays.get("y", np.full(len(x), np.nan)), len(x))
    else:
        y, classes = _labels(path, arrays.get("y", np.full(len(x), -1)), len(x))
        if need_labels and classes is not None:
            notes += check_classes(classes, np.bincount(y + 1)[1:], f"{path}: y")
    if unused := sorted(column.name for column in columns if column.role == "left out"):
        notes.append(f"{path}: not using {unused}")
    splits = _splits(path, arrays, len(x), need_labels)
    nodes = Nodes(x, y, splits[0] if splits else None, classes, more_splits=tuple(splits[1:]))
    return Source(_edges(path, arrays["edge_index"], len(x), space), nodes, columns=columns, notes=notes)


def _names(members: list[str], task: str) -> dict[str, str]:
    """What each array that is read stands for. A file with all of our own names means nothing by the others."""
    names = {member: member for member in members if member in _ROLES}
    if not names.keys() >= {"x", "edge_index", "y"}:
        for member in members:
            if member in ALIASES and ALIASES[member] not in names.values():
                names[member] = ALIASES[member]
        for prefix, name in SPARSE.items():
            if name not in names.values():
                names |= {member: name for part in PARTS if (member := f"{prefix}_{part}") in members}
    return {member: name for member, name in names.items() if task != "links" or name in ("x", "edge_index")}


def _load(path: Path, task: str, space: Workspace) -> tuple[dict[str, np.ndarray], list[Column]]:
    """The arrays by our names for them, except the parts of a sparse matrix, which keep their own."""
    with zipfile.ZipFile(path) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        names, needed = _names(list(members), task), 0.0
        columns = [Column(path.name, stem, "left out", "") for stem in members if stem not in names]
        for stem, name in reversed(names.items()):
            with archive.open(members[stem]) as file:
                shape, _, dtype = _header(file)
            if dtype.kind not in "biuf":
                found = "pickled objects" if dtype.hasobject else dtype
                raise UserError(f"{path}: {stem} holds {found}; save it as a dense array of numbers")
            needed += math.prod(shape) * dtype.itemsize
            columns.insert(0, Column(path.name, stem, _ROLES[name], f"{dtype.name} {list(shape)}"))
        space.require(needed, path)
        read = {stem: read_array(archive, members[stem], space) for stem in names}
        return {ALIASES.get(stem, stem): values for stem, values in read.items()}, columns


def _header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


def read_array(archive: zipfile.ZipFile, member: str, space: Workspace) -> np.ndarray:
    """An array of numbers, a little at a time, into `space`."""
    with archive.open(member) as file:
        shape, by_columns, dtype = _header(file)
        if dtype.hasobject or (size := math.prod(shape) * dtype.itemsize) > archive.getinfo(member).file_size:
            raise ValueError(f"{member} is cut short, or holds no numbers")
        data = space.zeros(np.uint8, size)
        with progress(f"reading {member}", size, "B") as bar:
            for run in runs_of(data):
                data[run] = np.frombuffer(file.read(length := len(data[run])), np.uint8, length)
                bar.update(length)
    return data.view(dtype).reshape(shape, order="F" if by_columns else "C")


def _sparse(path: Path, arrays: dict[str, np.ndarray], prefix: str) -> Any:
    from scipy import sparse

    if missing := [name for part in PARTS if (name := f"{prefix}_{part}") not in arrays]:
        raise UserError(f"{path} has {prefix}_data but no {missing[0]}; save all four arrays of the sparse matrix")
    *parts, shape = (arrays[f"{prefix}_{part}"] for part in PARTS)
    matrix = sparse.csr_array(tuple(parts), tuple(map(int, shape.ravel())))
    matrix.check_format()  # SciPy trusts the indices unless it is asked
    return matrix


def _count_nodes(path: Path, y: np.ndarray | None, adjacency: Any, edges: np.ndarray) -> int:
    if y is not None and y.ndim:
        return len(y)
    count = (
        max(adjacency.shape)
        if adjacency is not None
        else max(int(np.nan_to_num(np.fmax.reduce(edges, None, initial=0))) + 1, 0)
    )
    require_memory(100.0 * count, f"{path}, whose nodes are numbered up to {count - 1:,},", "renumber them")
    return count


def _targets(path: Path, y: np.ndarray, num_nodes: int) -> np.ndarray:
    if y.shape not in ((num_nodes,), (num_nodes, 1)):
        raise UserError(f"{path}: y has shape {list(y.shape)}; for regression make it [{num_nodes}]")
    _check(path, "y", y, ~np.isinf(y), "use a finite number, or NaN for no label")
    return y.ravel().astype(np.float64)


def _features(path: Path, x: np.ndarray, space: Workspace) -> np.ndarray:
    if x.ndim != 2 or not x.size:
        raise UserError(f"{path}: x has shape {list(x.shape)}; make it [nodes, features], not empty")
    single = space.contiguous(x, np.float32)
    for rows in runs_of(x):
        _check(
            path, "x", x[rows], np.isfinite(single[rows]), "replace it with a finite float32 number", (rows.start, 0)
        )
    return single


def _edges(path: Path, edges: np.ndarray, num_nodes: int, space: Workspace) -> np.ndarray:
    if edges.ndim != 2 or 2 not in edges.shape:
        raise UserError(f"{path}: edge_index has shape {list(edges.shape)}; make it [2, edges]")
    cure, across = f"number the nodes from 0 to {num_nodes - 1}, as the rows of x", len(edges) == 2
    for run in runs_of(pairs := edges.T if across else edges):
        some, corner = (edges[:, run], (0, run.start)) if across else (edges[run], (run.start, 0))
        _check(path, "edge_index", some, (some >= 0) & (some < num_nodes) & _whole(some), cure, corner)
    return pairs.T if pairs.dtype == np.int32 else space.copied(pairs, np.int32).T


def _labels(path: Path, y: np.ndarray, num_nodes: int) -> tuple[np.ndarray, list[str] | None]:
    if y.ndim not in (1, 2) or len(y) != num_nodes or not y.size:
        raise UserError(
            f"{path}: y has shape {list(y.shape)}; make it [{num_nodes}], or [{num_nodes}, C] for multi-label"
        )
    missing = np.isnan(y) | (y == -1)
    if y.size > num_nodes:
        check_count(y.shape[1], f"{path}: y")
        unlabelled = missing.all(1, keepdims=True)
        _check(path, "y", y, (y == 0) | (y == 1) | unlabelled, "use 0 and 1, or a whole row of -1 for no label")
        return np.where(unlabelled, np.float32(-1), y.astype(np.float32)), None
    cure = "use whole numbers from 0, or -1 for no label; or give --task regression to predict a number"
    _check(path, "y", y, missing | (y >= 0) & _whole(y), cure)
    numbers = np.full(num_nodes, -1)
    classes, numbers[~missing.ravel()] = np.unique(y[~missing], return_inverse=True)
    return numbers, [str(int(label)) for label in classes]


def _splits(path: Path, arrays: dict[str, np.ndarray], num_nodes: int, complete: bool) -> list[Split]:
    """Masks are [N], or hold S splits as [S, N] or [N, S]. An [N] beside those belongs to every split."""
    if not any(name in arrays for name in MASKS):
        return []
    masks, taken = [], np.zeros((1, num_nodes), bool)
    for name in MASKS:
        if complete and name not in arrays:
            raise UserError(f"{path} has no {name}; give all three masks, or none for a random 60/20/20 split")
        mask = arrays.get(name, np.zeros(num_nodes, bool))
        rows = np.atleast_2d(mask if mask.shape[-1:] == (num_nodes,) else mask.T)
        if rows.shape[1:] != (num_nodes,) or not len(rows) or len({1, len(rows), len(taken)}) > 2:
            raise UserError(f"{path}: {name} has shape {list(mask.shape)}; make it [{num_nodes}] booleans")
        _check(path, name, mask, (mask == 0) | (mask == 1), "use booleans, not node ids")
        if (twice := taken & (rows == 1)).any():
            node = int(twice.any(0).argmax())
            raise UserError(f"{path}: {name}[{node}] is True; that node is in another mask, so clear one of them")
        taken = taken | (rows == 1)
        masks.append(rows)
    return [tuple(map(np.flatnonzero, parts)) for parts in zip(*np.broadcast_arrays(*masks), strict=True)]  # type: ignore[misc]


def _whole(values: np.ndarray) -> np.ndarray | bool:
    return values.dtype.kind != "f" or np.isfinite(values) & (values == values.round())


def _check(path: Path, name: str, values: np.ndarray, valid: np.ndarray, cure: str, corner: Any = 0) -> None:
    """`values` may be a part of the array `name` that begins at `corner`."""
    if not valid.all():
        at = np.unravel_index(valid.argmin(), valid.shape)
        raise UserError(f"{path}: {name}{np.add(at, corner).tolist()} is {values[at]}; {cure}")
