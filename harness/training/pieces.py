"""A policy in pieces, in the format of `torch.distributed.checkpoint`: never copied whole, and read by any ranks."""

import io
import pickle
import uuid
import warnings
import zlib
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.harness.datasets.pickles import read_pickle
from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.files import naming_disk_errors, scratch_beside
from thanos_gnn.sampler import Graph
from thanos_gnn.sampler.sharding import from_all

_INDEX = ".metadata"
_LENGTH = 2**23
_DAMAGE = (OSError, EOFError, RuntimeError, ValueError, LookupError, TypeError, AttributeError, pickle.UnpicklingError)


def _starts(graph: Graph) -> dict[str, int]:
    """Where this rank's part of each tensor lies in the whole."""
    own = graph.partition
    return {"log_weights": own.edges.start if own else 0, "fresh": own.nodes.start if own else 0}


def save_pieces(policy: dict[str, Any], graph: Graph, run: Path) -> dict[str, Any]:
    """Write a new folder in `run`, whole or not at all, with all ranks if `graph` is partitioned.

    Returns what stands for `policy`.
    """
    pieces = {
        f"{name} {start + first} {start + first + len(piece)}": piece
        for name, start in _starts(graph).items()
        for first in range(0, len(policy[name]), _LENGTH)
        if len(piece := policy[name][first : first + _LENGTH])
    }
    group = None if graph.partition is None else graph.partition.group
    leads = group is None or group.rank() == 0
    with scratch_beside(run / "policy") if leads else nullcontext(run) as scratch:
        names = scratch.name, f"policy-{uuid.uuid4().hex[:8]}"
        own = names, {key: _crc(piece) for key, piece in pieces.items()}, policy["dropped"]
        ((draft, name), *_), checksums, dropped = zip(*([own] if group is None else from_all(own, group)), strict=True)
        _write(pieces, run / draft, group)
        if leads:
            if not all(file.exists() for file, _, _ in _places(scratch).values()):
                raise UserError(f"not all ranks see the same {run}; put it on a file system that they share")
            scratch.rename(run / name)
    listed = {key: crc for each in checksums for key, crc in each.items()}
    return {"folder": name, "pieces": listed, "updates": policy["updates"], "dropped": sum(dropped)}


def _write(pieces: dict[str, Tensor], folder: Path, group: Any) -> None:
    from torch.distributed import checkpoint

    class Writer(checkpoint.FileSystemWriter):
        def write_data(self, *arguments: Any) -> Any:
            with naming_disk_errors(folder.parent):  # here, since an error loses its causes on the way to other ranks
                return super().write_data(*arguments)

    # The writer keeps a copy of all that goes into a file until it closes that.
    writer = Writer(folder, single_file_per_rank=False, per_thread_copy_ahead=0)
    with naming_disk_errors(folder.parent), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is .*unavailable or uninitialized")
        try:
            checkpoint.save(pieces, storage_writer=writer, process_group=group, no_dist=group is None)
        except checkpoint.CheckpointException as error:
            raise next(cause for cause, _ in error.failures.values()) from None


def folder_of(state: dict[str, Any], run: Path) -> Path | None:
    """That of the pieces that a trainer's `state` names, if it names any."""
    policy = state["sampler"].get("policy", {})
    return run / Path(policy["folder"]).name if "pieces" in policy else None


def load_pieces(stored: dict[str, Any], policy: dict[str, Any], graph: Graph, folder: Path) -> dict[str, Any]:
    """Fill the tensors of `policy` from the pieces that overlap them. No rank needs another for this.

    torch's own reader would run whatever the index asks it to.
    """
    starts = _starts(graph)
    try:
        places = _places(folder)
        for key, crc in stored["pieces"].items():
            name, first, last = key.split()
            first, last = int(first) - starts[name], int(last) - starts[name]
            if (low := max(first, 0)) < (high := min(last, len(policy[name]))):
                if _crc(piece := _read(*places[key])) != crc:
                    raise ValueError("a checksum differs")
                policy[name][low:high] = piece[low - first : high - first]
    except _DAMAGE:
        raise UserError(f"{folder} is damaged or missing; restore it or train again") from None
    counts_drops = graph.partition is None or graph.partition.rank == 0
    return policy | {"updates": stored["updates"], "dropped": stored["dropped"] * counts_drops}


def remove_pieces(folder: Path | None) -> None:
    """Only the files that its index lists, and the folder if nobody has put others there."""
    if folder is None:
        return
    with suppress(*_DAMAGE):
        for file, _, _ in _places(folder).values():
            file.unlink(missing_ok=True)
        (folder / _INDEX).unlink()
        folder.rmdir()


def _places(folder: Path) -> dict[str, tuple[Path, int, int]]:
    """The file, offset and length of each piece."""
    listed = {key.state["fqn"]: at.state for key, at in read_pickle(folder / _INDEX).state["storage_data"].items()}
    return {key: (folder / Path(at["relative_path"]).name, at["offset"], at["length"]) for key, at in listed.items()}


def _read(path: Path, offset: int, length: int) -> Tensor:
    with path.open("rb") as file:
        file.seek(offset)
        return torch.load(io.BytesIO(file.read(length)), map_location="cpu", weights_only=True)


def _crc(piece: Tensor) -> int:
    return zlib.crc32(piece.cpu().numpy().data)
