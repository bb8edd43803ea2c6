"""A policy that may exceed memory, as one `.npy` beside its checkpoint. Each rank writes and reads its own ranges.

The file is a vector of float32: each edge's log-weight, and then for each row 1 if it is fresh, or else 0. The
checkpoint names the file, and has a checksum for each range.
"""

import os
import re
import uuid
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.files import naming_disk_errors, scratch_beside
from thanos_gnn.harness.training.pieces import DAMAGE, read_piece, remove_pieces
from thanos_gnn.sampler import Graph, Sampler
from thanos_gnn.sampler.checksums import crc32

State = dict[str, Any]
"""A sampler's."""

_LENGTH = 2**23
"""The most values in a range."""
_DTYPE = np.dtype("<f4")


def save_policy(state: State, sampler: Sampler, run: Path) -> State:
    """`state`. If its policy is the `sampler`'s own tensor and no copy, it names a new file in `run` in place of that.

    The file is written whole or not at all, by all ranks that share the graph's rows.
    """
    policy, graph = state.get("policy", {}), sampler.graph
    if "log_weights" not in policy or policy["log_weights"] is not sampler.live_state()["policy"]["log_weights"]:
        return state
    name, leads = f"policy-{uuid.uuid4().hex[:8]}.npy", graph.store.rank == 0
    with scratch_beside(run / "policy.npy") if leads else nullcontext(run) as scratch:
        draft, start = _by_all(graph, run, lambda: _begin(scratch, graph) if leads else None)[0]
        written = _by_all(graph, run, lambda: (_write(policy, graph, run / draft, start), policy["dropped"]))
        if leads:
            scratch.rename(run / name)
    stored = {"file": name, "start": start, "ranges": [each for ranges, _ in written for each in ranges]}
    return state | {"policy": stored | {"updates": policy["updates"], "dropped": sum(count for _, count in written)}}


def load_policy(state: State, sampler: Sampler, run: Path) -> State:
    """`state` with any policy that it names. That fills the `sampler`'s own tensors, and needs no other rank."""
    if (path := policy_path(state, run)) is None:
        return state
    stored, policy, graph = state["policy"], sampler.live_state()["policy"], sampler.graph
    try:
        for name, first, last, checksum in stored["ranges"]:
            held = _held(graph)[name]
            if (low := max(first, held.start)) < (high := min(last, held.stop)):
                if path.suffix:
                    at = _offset(graph, stored["start"], name, first)
                    values = torch.from_numpy(np.fromfile(path, _DTYPE, last - first, offset=at))
                else:
                    values = read_piece(path, name, first, last)
                if crc32([values]) != checksum:
                    raise ValueError("a checksum differs")
                policy[name][low - held.start : high - held.start] = values[low - first : high - first]
    except DAMAGE:
        raise UserError(f"{path} is damaged or missing; restore it or train again") from None
    dropped = stored["dropped"] if graph.store.rank == 0 else 0
    return state | {"policy": policy | {"updates": stored["updates"], "dropped": dropped}}


def policy_path(state: State, run: Path) -> Path | None:
    """The file that `state` names, if any, or in format 2 the folder. It gets deleted, so it must be one of ours."""
    if (name := state.get("policy", {}).get("file")) is None:
        return None
    if not re.fullmatch(r"policy-[0-9a-f]{8}(\.npy)?", name):
        raise UserError(f"the checkpoint in {run} is damaged, as {name!r} is no policy; restore it or train again")
    return run / name


def remove_policy(path: Path | None) -> None:
    if path is not None and path.suffix:
        with suppress(OSError):
            path.unlink()
    elif path is not None:
        remove_pieces(path)


def _held(graph: Graph) -> dict[str, slice]:
    """This rank's part of each of a policy's tensors."""
    return {"log_weights": graph.store.arms, "fresh": graph.store.rows}


def _offset(graph: Graph, start: int, name: str, index: int) -> int:
    """In bytes, of one value of the tensor `name`. `start` is the length of the file's header."""
    return start + _DTYPE.itemsize * (graph.num_edges + index if name == "fresh" else index)


def _begin(path: Path, graph: Graph) -> tuple[str, int]:
    """Write the header. Returns the file's name, and where its values start."""
    header = {"descr": _DTYPE.str, "fortran_order": False, "shape": (graph.num_edges + graph.num_rows,)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        return path.name, file.tell()


def _write(policy: dict[str, Tensor], graph: Graph, path: Path, start: int) -> list[list[Any]]:
    """This rank's ranges: each one's tensor, bounds and checksum. Through a map, a full disk would kill the process."""
    if not path.exists():
        raise UserError(f"not all ranks see the same {path.parent}; put it on a file system that they share")
    ranges = []
    with path.open("r+b") as file:
        for name, held in _held(graph).items():
            file.seek(_offset(graph, start, name, held.start))
            for first in range(held.start, held.stop, _LENGTH):
                values = policy[name][first - held.start :][:_LENGTH].to("cpu", torch.float32)
                file.write(values.numpy().data)
                ranges.append([name, first, first + len(values), crc32([values])])
        file.flush()
        os.fsync(file.fileno())
    return ranges


def _by_all(graph: Graph, run: Path, work: Callable[[], Any]) -> list[Any]:
    """The result of `work` on each rank that shares the graph's rows. An error on one is raised on all."""
    try:
        with naming_disk_errors(run):
            result = work()
    except (OSError, UserError) as error:
        result = error
    results = graph.store.from_holders(result)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results
