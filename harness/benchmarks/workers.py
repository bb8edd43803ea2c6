"""A process for timed work, whose memory is its own and whose death harms no other. `serve.py` is its side."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from multiprocessing import spawn
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil
import torch

from thanos_gnn.harness.benchmarks.serve import OUT_OF_MEMORY, watch
from thanos_gnn.harness.errors import UserError

_INTERVAL = 0.02
_RESERVE = 200e6
"""With fewer bytes than this available, a worker is stopped before the system picks a process to kill."""


class Worker:
    """It runs in the interpreter `python`, which needs only torch and NumPy, with as many threads as this one."""

    def __init__(self, python: Path, *options: str) -> None:
        threads = str(torch.get_num_threads())
        settings = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "DGLBACKEND": "pytorch"}
        self._process = psutil.Popen(
            [python, *options, "-P", Path(__file__).with_name("serve.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | settings,
            process_group=0,  # the system hangs up a stopped group whose parent has died
        )
        self._reader = ThreadPoolExecutor(1)

    def call(
        self, function: Callable[..., Any], *arguments: Any, watching: bool = False, anonymous: bool = False
    ) -> dict[str, Any]:
        """The dict that `function` returns there, with a `status`. The death of the process is a status too.

        RSS is sampled from the start if `watching`, and otherwise between the function's calls of `watch`. With
        `anonymous` it leaves out the pages of files, where the system tells them apart, as Linux does.
        """
        process, samples = self._process, []
        watched = process if watching else None
        with suppress(BrokenPipeError, EOFError, psutil.NoSuchProcess):
            if process.stdin.closed:
                return {"status": OUT_OF_MEMORY}
            pickle.dump(pickle.dumps((function, arguments)), process.stdin)  # twice, so a failed import loses no byte
            process.stdin.flush()
            coming = self._reader.submit(pickle.load, process.stdout)
            while psutil.virtual_memory().available > _RESERVE:
                if watched:
                    memory = watched.memory_info()
                    samples.append((memory.rss - anonymous * getattr(memory, "shared", 0)) / 1e9)
                if not wait([coming], _INTERVAL).done:
                    continue
                if isinstance(reply := coming.result(), dict):
                    return reply | ({"rss_mean_gb": fmean(samples), "rss_peak_gb": max(samples)} if samples else {})
                watched, coming = reply and psutil.Process(reply), self._reader.submit(pickle.load, process.stdout)
            self.close()
            return {"status": OUT_OF_MEMORY}
        code = process.wait()
        return {"status": OUT_OF_MEMORY if code == -9 else f"failed with exit code {code:d}"}  # Linux kills with 9

    def signal(self, number: int) -> None:
        """Its children get it too."""
        if self._process.poll() is None:
            os.killpg(self._process.pid, number)

    def close(self) -> None:
        with suppress(psutil.NoSuchProcess, BrokenPipeError), self._reader:
            for process in (*self._process.children(recursive=True), self._process):
                process.kill()
            self._process.stdin.close()
        self._process.wait()
        self._process.stdout.close()


def measure_alone(measure: Callable[..., dict[str, Any]], *args: Any, anonymous: bool = False) -> dict[str, Any]:
    """The result of `measure(*args, watch)` in a fresh worker, with the RSS from `watch(True)` to `watch(False)`."""
    imports = spawn.get_preparation_data("worker")  # so that it finds `measure` wherever this process does
    del imports["authkey"]
    with closing(Worker(Path(sys.executable))) as worker:
        worker.call(spawn.prepare, imports)
        reply = worker.call(measure, *args, watch, anonymous=anonymous)
    if mistake := reply.pop("mistake", None):
        raise UserError(mistake)
    return reply
