"""The policy of a checkpoint of format 2: a folder of pieces, as `torch.distributed.checkpoint` writes it.

torch's own reader would run whatever the folder's index asks it to.
"""

import io
import pickle
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from thanos_gnn.harness.datasets.pickles import read_pickle

_INDEX = ".metadata"
DAMAGE = (OSError, EOFError, RuntimeError, ValueError, LookupError, TypeError, AttributeError, pickle.UnpicklingError)


def read_piece(folder: Path, name: str, first: int, last: int) -> Tensor:
    path, offset, length = _places(folder)[f"{name} {first} {last}"]
    with path.open("rb") as file:
        file.seek(offset)
        return torch.load(io.BytesIO(file.read(length)), map_location="cpu", weights_only=True)


def remove_pieces(folder: Path) -> None:
    """Only the files that its index lists, and the folder if nobody has put others there."""
    with suppress(*DAMAGE):
        for file, _, _ in _places(folder).values():
            file.unlink(missing_ok=True)
        (folder / _INDEX).unlink()
        folder.rmdir()


def _places(folder: Path) -> dict[str, tuple[Path, int, int]]:
    """The file, offset and length of each piece."""
    listed = {key.state["fqn"]: at.state for key, at in read_pickle(folder / _INDEX).state["storage_data"].items()}
    return {key: (folder / Path(at["relative_path"]).name, at["offset"], at["length"]) for key, at in listed.items()}
