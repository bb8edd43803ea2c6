"""Data sets, training, measuring, experiments and the command line."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thanos_gnn.harness.training import load_model

__all__ = ["load_model"]


def __getattr__(name: str) -> Any:
    """The command must start without torch, to report a lack of memory for loading it."""
    if name != "load_model":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from thanos_gnn.harness.training import load_model

    return load_model
