"""Fast paths stand in for a method only while nobody has replaced it."""

from collections.abc import Callable
from typing import Any


def is_stock(method: Callable[..., Any], original: Callable[..., Any]) -> bool:
    """Whether the bound `method` is still `original`, and not a subclass's or one set on the instance."""
    return getattr(method, "__func__", None) is original
