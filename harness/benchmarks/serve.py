"""A worker's own side. It is run as a script, also by interpreters that lack this package.

Each request is a function and its arguments, and each reply a dict.
"""

import os
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

OUT_OF_MEMORY, UNSUPPORTED = "out of memory", "not built for this device"


class Unsupported(Exception):
    """A peer is installed, but has no code for the device."""


def mount(package: str) -> None:
    """Let the files of one of our packages be imported, without installing it or running its `__init__.py`."""
    module = ModuleType(package)
    module.__path__ = [str(Path(__file__).parents[2] / package.partition(".")[2])]
    sys.modules.setdefault(package, module)


def main() -> None:
    from thanos_gnn.harness.devices import keep_freed_memory

    keep_freed_memory()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not pass for a reply
    with suppress(EOFError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            replies.write(pickle.dumps((os.getpid(), answer(partial(_carry_out, request)))))
            replies.flush()


def _carry_out(request: bytes) -> dict[str, Any] | None:
    function, arguments = pickle.loads(request)
    return function(*arguments)


def answer(call: Callable[[], dict[str, Any] | None]) -> dict[str, Any]:
    """What `call` returns, with a `status`."""
    from thanos_gnn.harness.errors import UserError

    try:
        return {"status": "ok"} | (call() or {})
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


if __name__ == "__main__":
    mount("thanos_gnn")
    from thanos_gnn.harness.benchmarks import serve  # requests name the functions of that copy

    serve.main()
