"""Room for a graph while it is read: on disk, or in memory, where one that cannot fit is refused in time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler.free_memory import available_bytes
from thanos_gnn.sampler.memory import on_disk, runs_of

_SPILL: ContextVar[Path | None] = ContextVar("spill", default=None)


@contextmanager
def spilling(folder: Path) -> Iterator[None]:
    """Within it, readers keep all that grows with the edges or the features in files in `folder`."""
    token = _SPILL.set(folder)
    try:
        yield
    finally:
        _SPILL.reset(token)


def spill_folder() -> Path | None:
    return _SPILL.get()


def zeros(dtype: Any, *shape: int) -> np.ndarray:
    return np.zeros(shape, dtype) if (folder := spill_folder()) is None else on_disk(dtype, *shape, folder=folder)


def kept(values: np.ndarray, dtype: Any, copy: bool = False) -> np.ndarray:
    """Contiguous and of this type, among the `zeros` if that takes a copy."""
    if values.dtype == dtype and values.flags.c_contiguous and not copy:
        return values
    out = zeros(dtype, *values.shape)
    with np.errstate(over="ignore"):
        for rows in runs_of(values):
            out[rows] = values[rows]
    return out


def require_memory(needed: float, what: object, cure: str = "use a smaller graph", spills: float = 0) -> None:
    """`spills` bytes are needed too: in memory, or on the disk while `spilling`."""
    if (folder := spill_folder()) is not None:
        require_disk(spills, folder.parent, f"converting {what}", "--out")
    elif spills:
        needed, cure = needed + spills, f"run `thanos-gnn convert` on it first, or {cure}"
    available = available_bytes()
    if needed > available:
        raise UserError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory to load and {available / 1e9:,.1f} GB "
            f"is free; {cure} or a machine with more memory"
        )


def require_disk(needed: float, folder: Path, what: str, option: str) -> None:
    """`option` chose `folder`, which need not exist yet."""
    if needed > (free := shutil.disk_usage(_existing(folder)).free):
        raise UserError(
            f"{what} needs about {needed / 1e9:,.1f} GB on the disk of {folder} and {free / 1e9:,.1f} GB is free; "
            f"make room, or give {option} a folder on another disk"
        )


def spills_beside(folder: Path) -> bool:
    """Whether what is kept in `folder` takes room from what is spilled."""
    spill = spill_folder()
    return spill is not None and spill.stat().st_dev == _existing(folder).stat().st_dev


def _existing(folder: Path) -> Path:
    return next(filter(Path.exists, (folder, *folder.absolute().parents)))
