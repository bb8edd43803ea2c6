"""A policy in pieces, through `torch.distributed.checkpoint`. It is never copied whole, and any ranks can load it."""

import shutil
import uuid
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler import Graph
from thanos_gnn.sampler.sharding import from_all

FOLDERS = "policy-" + "[0-9a-f]" * 8
_LENGTH = 2**23


def _starts(graph: Graph) -> dict[str, int]:
    """Where this rank's part of each tensor lies in the whole."""
    own = graph.partition
    return {"log_weights": own.edges.start if own else 0, "fresh": own.nodes.start if own else 0}


def save_pieces(policy: dict[str, Any], graph: Graph, run: Path) -> dict[str, Any]:
    """Write a new folder in `run`, with all ranks if `graph` is partitioned. Returns what stands for `policy`."""
    pieces = {
        f"{name} {start + first} {start + first + len(piece)}": piece
        for name, start in _starts(graph).items()
        for first in range(0, len(policy[name]), _LENGTH)
        if len(piece := policy[name][first : first + _LENGTH])
    }
    own = f"policy-{uuid.uuid4().hex[:8]}", {key: _crc(piece) for key, piece in pieces.items()}, policy["dropped"]
    group = None if graph.partition is None else graph.partition.group
    names, checksums, dropped = zip(*([own] if group is None else from_all(own, group)), strict=True)
    with _checkpointing(f"cannot write {run / names[0]}") as checkpoint:
        # The writer keeps a copy of all that goes into a file until it closes that.
        writer = checkpoint.FileSystemWriter(run / names[0], single_file_per_rank=False, per_thread_copy_ahead=0)
        checkpoint.save(pieces, storage_writer=writer, process_group=group, no_dist=group is None)
    listed = {key: crc for each in checksums for key, crc in each.items()}
    return {"folder": names[0], "pieces": listed, "updates": policy["updates"], "dropped": sum(dropped)}


def load_pieces(stored: dict[str, Any], policy: dict[str, Any], graph: Graph, run: Path) -> dict[str, Any]:
    """Fill the tensors of `policy` from the pieces that overlap them. No rank needs another for this."""
    folder, starts = run / Path(stored["folder"]).name, _starts(graph)
    for key, crc in stored["pieces"].items():
        name, first, last = key.split()
        first, last = int(first) - starts[name], int(last) - starts[name]
        if (low := max(first, 0)) < (high := min(last, len(policy[name]))):
            piece = torch.empty(last - first, dtype=policy[name].dtype)
            with _checkpointing(f"{folder} is damaged or missing; restore it or train again") as checkpoint:
                checkpoint.load({key: piece}, checkpoint_id=folder, no_dist=True)
                if _crc(piece) != crc:
                    raise ValueError("a checksum differs")
            policy[name][low:high] = piece[low - first : high - first]
    counts_drops = graph.partition is None or graph.partition.rank == 0
    return policy | {"updates": stored["updates"], "dropped": stored["dropped"] * counts_drops}


def remove_other_pieces(run: Path, kept: dict[str, Any]) -> None:
    """Those of earlier epochs, and of a save that was cut short."""
    for folder in run.glob(FOLDERS):
        if folder.name != kept["folder"]:
            shutil.rmtree(folder, ignore_errors=True)


def _crc(piece: Tensor) -> int:
    return zlib.crc32(piece.cpu().numpy().data)


@contextmanager
def _checkpointing(failure: str) -> Iterator[Any]:
    from torch.distributed import checkpoint

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is .*unavailable or uninitialized")
            yield checkpoint
    except (checkpoint.CheckpointException, ValueError) as error:
        causes = [cause for cause, _ in getattr(error, "failures", {}).values()] or [error]
        raise UserError(f"{failure} ({causes[0]!s:.100})") from None
