"""The process in which contenders are timed. It is run as a script, also by interpreters that lack this package.

A request is a line of JSON that calls `build` or `turn`, and so is its reply. A contender is a factory that
returns a step: a function from seeds to the numbers of nodes and edges in their batch.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

_contenders: dict[int, tuple[Callable[[torch.Tensor], tuple[int, int]], torch.Tensor]] = {}


def build(key: int, packages: list[str], factory: str, arguments: dict[str, Any], seeds: str) -> dict[str, Any]:
    if not all(map(find_spec, packages)):
        return {"status": "missing"}
    _contenders[key] = resolve_name(factory)(**arguments), torch.from_numpy(np.load(seeds))
    versions = {name: str(import_module(name).__version__) for name in ("torch", *packages)}
    return {"status": "ok", "versions": versions, "threads": torch.get_num_threads()}


def turn(key: int, first: int, count: int, seconds: float) -> dict[str, Any]:
    """Seconds, nodes and edges of `count` batches from number `first`, or of fewer once `seconds` have passed."""
    step, batches = _contenders[key]
    samples, deadline = [], time.perf_counter() + seconds
    for number in range(first, first + count):
        seeds = batches[number % len(batches)]
        start = time.perf_counter()
        sizes = step(seeds)
        end = time.perf_counter()
        samples.append((end - start, *sizes))
        if end > deadline:
            break
    return {"status": "ok", "samples": samples}


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not pass for a reply
    for line in sys.stdin:
        name, arguments = json.loads(line)
        try:
            reply = build(**arguments) if name == "build" else turn(**arguments)
        except Exception as error:
            reply = {"status": " ".join(f"failed: {type(error).__name__}: {error}".split())[:200]}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
