"""Running a measurement in a fresh process, whose memory is then its own and whose death harms no other."""

import multiprocessing
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from statistics import fmean
from typing import Any

import psutil
import torch

from thanos_gnn.harness.errors import UserError

OUT_OF_MEMORY = "out of memory"
_INTERVAL = 0.02
_RESERVE = 200e6
"""With fewer bytes than this available, the child is stopped before the system picks a process to kill."""


def measure_alone(measure: Callable[..., dict[str, Any]], *args: Any) -> dict[str, Any]:
    """The result of `measure(*args, watch)` and a `status`, with the RSS from `watch(True)` to `watch(False)`."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_report, args=(sender, measure, args))
    child.start()
    sender.close()
    process, samples, watching = psutil.Process(child.pid), [], False
    try:
        while True:
            if watching:
                with suppress(psutil.NoSuchProcess):
                    samples.append(process.memory_info().rss / 1e9)
            if psutil.virtual_memory().available < _RESERVE:
                return {"status": OUT_OF_MEMORY}
            if not receiver.poll(_INTERVAL):
                continue
            message = receiver.recv()
            if isinstance(message, UserError):
                raise message
            if isinstance(message, bool):
                watching = message
            elif message["status"] == "ok":
                return message | {"rss_mean_gb": fmean(samples), "rss_peak_gb": max(samples)}
            else:
                return message
    except EOFError:
        child.join()
        killed = child.exitcode == -signal.SIGKILL  # which is how Linux ends a process for lack of memory
        return {"status": OUT_OF_MEMORY if killed else f"failed with exit code {child.exitcode}"}
    finally:
        child.join(0 if psutil.virtual_memory().available < _RESERVE else 2)
        child.kill()
        child.join()


def _report(sender: Connection, measure: Callable[..., dict[str, Any]], args: tuple[Any, ...]) -> None:
    try:
        sender.send(measure(*args, sender.send) | {"status": "ok"})
    except UserError as error:
        sender.send(error)
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate memory" not in str(error):
            raise
        sender.send({"status": OUT_OF_MEMORY})
