"""Refusing a graph that cannot fit, before the machine swaps or the process is killed."""

from pathlib import Path

import psutil

from thanos_gnn.harness.errors import UserError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> int:
    """The machine's free memory, or what a container's limit leaves this process if that is less."""
    available = psutil.virtual_memory().available
    if CONTAINER_LIMIT.exists() and (limit := CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(available, max(int(limit) - psutil.Process().memory_info().rss, 0))
    return available


def require_memory(needed: float, what: object, cure: str = "use a smaller graph") -> None:
    available = available_bytes()
    if needed > available:
        raise UserError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory to load and {available / 1e9:,.1f} GB "
            f"is free; {cure} or a machine with more memory"
        )
