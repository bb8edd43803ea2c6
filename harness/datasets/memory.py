"""Room for a graph while it is read. What cannot fit is refused in time."""

import math
import mmap
import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from thanos_gnn.harness.errors import UserError
from thanos_gnn.harness.reporting.files import FULL_DISK, naming_disk_errors
from thanos_gnn.sampler.free_memory import available_bytes
from thanos_gnn.sampler.memory import on_disk, runs_of

_WORTH_CHECKING_BYTES = 2**24


class Workspace:
    """Where readers put all that grows with the edges or the features.

    What serves only the reading is in nameless files in `folder`, by default among the temporary files. With a
    `folder` the results are too, and without they are in memory.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.maps: WeakSet[mmap.mmap] = WeakSet()

    def require(self, size: float, what: object, cure: str = "use a smaller graph") -> None:
        if self.folder is None:
            require_memory(size, what, f"run `thanos-gnn convert` on it first, or {cure}")
        else:
            require_disk(size, self.folder.parent, f"converting {what}", "--out")

    def zeros(self, dtype: Any, *shape: int) -> np.ndarray:
        """For a result."""
        if (size := math.prod(shape) * np.dtype(dtype).itemsize) >= _WORTH_CHECKING_BYTES:
            self.require(size, "the rest of the graph")
        return np.zeros(shape, dtype) if self.folder is None else self.temporary(dtype, *shape)

    def temporary(self, dtype: Any, *shape: int) -> np.ndarray:
        values = on_disk(dtype, *shape, folder=self.folder)
        if isinstance(mapped := getattr(values.base, "base", None), mmap.mmap):  # a small one has no file
            self.maps.add(mapped)
        return values

    def release(self) -> None:
        """Give back the pages of the files that were touched. Their contents stay."""
        if hasattr(mmap, "MADV_DONTNEED"):
            for mapped in self.maps:
                mapped.madvise(mmap.MADV_DONTNEED)

    def copied(self, values: np.ndarray, dtype: Any) -> np.ndarray:
        copy = self.zeros(dtype, *values.shape)
        with np.errstate(over="ignore"):
            for rows in runs_of(values):
                copy[rows] = values[rows]
        return copy

    def contiguous(self, values: np.ndarray, dtype: Any) -> np.ndarray:
        """`values` if they are so and have this type, or else a copy."""
        return values if values.dtype == dtype and values.flags.c_contiguous else self.copied(values, dtype)

    def naming_full_disk(self) -> AbstractContextManager[None]:
        return naming_disk_errors(self.folder.parent if self.folder else Path(tempfile.gettempdir()), FULL_DISK)

    def shares_disk_with(self, folder: Path) -> bool:
        return self.folder is not None and self.folder.stat().st_dev == _existing(folder).stat().st_dev


IN_MEMORY = Workspace()


def require_memory(needed: float, what: object, cure: str = "use a smaller graph") -> None:
    if needed > (available := available_bytes()):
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


def _existing(folder: Path) -> Path:
    return next(filter(Path.exists, (folder, *folder.absolute().parents)))
