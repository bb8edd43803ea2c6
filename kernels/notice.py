"""Telling the user why the first batch is slow."""

import sys
from functools import cache


@cache
def announce_compiling(compiler: str) -> None:
    """One line a process. Call it only when a kernel is not in the compiler's cache."""
    print(f"thanos-gnn: compiling kernels with {compiler}; later runs find them in its cache", file=sys.stderr)
