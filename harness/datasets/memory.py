"""Room for a graph while it is read: on disk, or in memory, where one that cannot fit is refused in time."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler.mapped import runs_of
from thanos_gnn.sampler.memory import on_disk

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
MEMBERSHIP = Path("/proc/self/cgroup")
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


def available_bytes() -> int:
    """The machine's free memory, or what a control group's limit leaves this process if that is less."""
    available, own = psutil.virtual_memory().available, psutil.Process().memory_info().rss
    for file in _limit_files():
        if file.exists() and (limit := file.read_text().strip()).isdigit():
            available = min(available, max(int(limit) - max(own, _held(file.with_name("memory.stat"))), 0))
    return available


def _limit_files() -> Iterator[Path]:
    """Of this process's group and every group above it, under cgroup v2 and v1. A container sees only the top one."""
    root = CONTAINER_LIMIT.parent
    yield CONTAINER_LIMIT
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        for group in (own := Path(path.lstrip("/")), *own.parents):
            if not controllers:
                yield root / group / CONTAINER_LIMIT.name
            elif "memory" in controllers.split(","):
                yield root / "memory" / group / "memory.limit_in_bytes"


def _held(stat: Path) -> int:
    """What a group's processes hold and cannot give back, which leaves out cached files."""
    values = dict(map(str.split, stat.read_text().splitlines())) if stat.exists() else {}
    return int(values.get("anon") or values.get("total_rss") or 0)


def require_memory(needed: float, what: object, cure: str = "use a smaller graph", spills: float = 0) -> None:
    """`spills` bytes are needed too, except while `spilling`."""
    if spills and spill_folder() is None:
        needed, cure = needed + spills, f"run `thanos-gnn convert` on it first, or {cure}"
    available = available_bytes()
    if needed > available:
        raise UserError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory to load and {available / 1e9:,.1f} GB "
            f"is free; {cure} or a machine with more memory"
        )
