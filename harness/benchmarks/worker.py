"""The process in which contenders are timed. It is run as a script, also by interpreters that lack this package.

A request is a line of JSON that calls `build` or `turn`, and so is its reply. A contender is a factory that takes
a row of seeds for each batch, on the device to run on, and returns a `streams.Stream`.
"""

import json
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import numpy as np
import torch


def _mount(package: str) -> None:
    """Let the files of one of our packages be imported, without installing it or running its `__init__.py`."""
    module = ModuleType(package)
    module.__path__ = [str(Path(__file__).parents[2].joinpath(*package.split(".")[1:]))]
    sys.modules.setdefault(package, module)


_mount("thanos_gnn")

from thanos_gnn.harness.benchmarks.streams import UNSUPPORTED, Stream, Unsupported, take_turn  # noqa: E402
from thanos_gnn.harness.devices import keep_freed_memory  # noqa: E402

_contenders: dict[int, tuple[Stream, torch.device]] = {}


def build(
    key: int, packages: list[str], factory: str, arguments: dict[str, Any], seeds: str, device: str
) -> dict[str, Any]:
    if not all(map(find_spec, packages)):
        return {"status": "missing"}
    if packages:
        _mount("thanos_gnn.models")  # a peer borrows its dropout, and cannot import the rest
    place = torch.device(device)
    if place.type == "cuda":
        if not torch.cuda.is_available():
            raise Unsupported
        torch.cuda.set_device(place)
    _contenders[key] = resolve_name(factory)(torch.from_numpy(np.load(seeds)).to(place), **arguments), place
    versions = {name: str(import_module(name).__version__) for name in ("torch", *packages)}
    return {"status": "ok", "versions": versions, "threads": torch.get_num_threads()}


def turn(key: int, count: int, seconds: float) -> dict[str, Any]:
    return {"status": "ok", "turn": take_turn(*_contenders[key], count, seconds)}


def main() -> None:
    keep_freed_memory()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not pass for a reply
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            reply = build(**arguments) if name == "build" else turn(**arguments)
        except Unsupported:
            reply = {"status": UNSUPPORTED}
        except Exception as error:
            reply = {"status": " ".join(f"failed: {type(error).__name__}: {error}".split())[:200]}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
