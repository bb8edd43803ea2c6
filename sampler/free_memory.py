"""How much of the host's memory this process can still take."""

from collections.abc import Iterator
from pathlib import Path

import psutil

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
MEMBERSHIP = Path("/proc/self/cgroup")


def available_bytes() -> int:
    """The machine's free memory, or what a control group's limit leaves this process if that is less."""
    available, resident = psutil.virtual_memory().available, psutil.Process().memory_info().rss
    for file in _limit_files():
        if file.exists() and (limit := file.read_text().strip()).isdigit():
            available = min(available, max(int(limit) - max(resident, _held(file.with_name("memory.stat"))), 0))
    return available


def _limit_files() -> Iterator[Path]:
    """Of this process's group and every group above it, under cgroup v2 and v1. A container sees only the top one."""
    root = CONTAINER_LIMIT.parent
    yield CONTAINER_LIMIT
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        for group in (innermost := Path(path.lstrip("/")), *innermost.parents):
            if not controllers:
                yield root / group / CONTAINER_LIMIT.name
            elif "memory" in controllers.split(","):
                yield root / "memory" / group / "memory.limit_in_bytes"


def _held(stat: Path) -> int:
    """What a group's processes hold and cannot give back, which leaves out cached files."""
    values = dict(map(str.split, stat.read_text().splitlines())) if stat.exists() else {}
    return int(values.get("anon") or values.get("total_rss") or 0)
