"""The one place that reads a stored format's number, and brings older data up to date."""

from collections.abc import Callable
from typing import Any

MIGRATIONS: dict[str, list[Callable[[Any], Any]]] = {
    "sampler state": [],
    "checkpoint": [],
    "schema": [],
    "result": [],
}
"""For each kind of data, entry i turns format i + 1 into the next. Add to the end, and keep a fixture of the old."""


def current_format(kind: str) -> int:
    return len(MIGRATIONS[kind]) + 1


def upgraded(kind: str, stored: Any, version: Any, name: object) -> Any:
    """`stored`, which has the format `version`, in today's. `name` is what an error calls it."""
    newest = current_format(kind)
    if version not in range(1, newest + 1):
        cure = "upgrade thanos-gnn" if isinstance(version, int) and version > newest else f"it is no {kind} of ours"
        raise ValueError(f"{name} has format {version!r} and this release reads up to format {newest}; {cure}")
    for migrate in MIGRATIONS[kind][int(version) - 1 :]:
        stored = migrate(stored)
    return stored
