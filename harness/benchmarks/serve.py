"""A worker's own side. It is run as a script, also by interpreters that lack this package.

Each request is a function and its arguments, and each reply a dict.
"""

import os
import pickle
import sys
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import torch

OUT_OF_MEMORY, UNSUPPORTED = "out of memory", "not built for this device"


class Unsupported(Exception):
    """A peer is installed, but has no code for the device."""


def mount(package: str) -> None:
    """Let the files of one of our packages be imported, without installing it or running its `__init__.py`."""
    module = ModuleType(package)
    module.__path__ = [str(Path(__file__).parents[2] / package.partition(".")[2])]
    sys.modules.setdefault(package, module)


def watch(watching: bool) -> None:
    """Have the RSS of this process sampled from now on, or no longer. On Windows, what was started is its parent."""
    _send(os.getpid() if watching else None)


def main() -> None:
    from thanos_gnn.harness.devices import keep_freed_memory

    keep_freed_memory()
    _replies()
    with suppress(EOFError):
        while True:
            _send(_answer(pickle.load(sys.stdin.buffer)))


def _answer(request: bytes) -> dict[str, Any]:
    from thanos_gnn.harness.errors import UserError

    try:
        function, arguments = pickle.loads(request)
        return {"status": "ok"} | (function(*arguments) or {})
    except Unsupported:
        return {"status": UNSUPPORTED}
    except Exception as error:
        if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError) or "allocate memory" in str(error):
            return {"status": OUT_OF_MEMORY}
        failure = {"status": " ".join(f"failed: {type(error).__name__}: {error}".split())[:200]}
        if isinstance(error, UserError):
            return failure | {"mistake": str(error)}
        traceback.print_exc()
        return failure


@cache
def _replies() -> IO[bytes]:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not pass for a reply
    return replies


def _send(reply: Any) -> None:
    _replies().write(pickle.dumps(reply))
    _replies().flush()


if __name__ == "__main__":
    mount("thanos_gnn")
    from thanos_gnn.harness.benchmarks import serve  # requests name the functions of that copy

    serve.main()
