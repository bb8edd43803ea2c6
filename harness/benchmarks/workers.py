"""A process for timed work, whose memory is its own and whose death harms no other. `serve.py` is its side."""

import os
import pickle
import signal
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from thanos_gnn.harness.benchmarks import streams
from thanos_gnn.harness.benchmarks.serve import OUT_OF_MEMORY, answer

_INTERVAL = 0.02
_RESERVE = 200e6
"""With fewer bytes than this available, a worker is stopped before the system picks a process to kill."""


class Worker:
    """It runs in the interpreter `python`, which needs only torch and NumPy, with as many threads as this one."""

    def __init__(self, python: Path, quiet: bool = False) -> None:
        threads = str(torch.get_num_threads())
        settings = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "DGLBACKEND": "pytorch"}
        options = ["-P", "-W", "ignore"] if quiet else ["-P"]
        self._process = self._serving = psutil.Popen(
            [python, *options, Path(__file__).with_name("serve.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | settings,
            process_group=0,  # the system hangs up a stopped group whose parent has died
        )
        self._reader = ThreadPoolExecutor(1)
        self._closed_as = ""

    def call(self, function: Callable[..., Any], *arguments: Any, memory: str = "") -> dict[str, Any]:
        """The dict that `function` returns there, with a `status`. The death of the process is a status too.

        With `memory` it also has samples of that, in GB. "anonymous" is "rss" less the pages of files, where the
        system tells them apart, as Linux does.
        """
        if self._closed_as:
            return {"status": self._closed_as}
        process, samples = self._process, []
        with suppress(BrokenPipeError, EOFError, psutil.NoSuchProcess):
            pickle.dump(pickle.dumps((function, arguments)), process.stdin)  # twice, so a failed import loses no byte
            process.stdin.flush()
            coming = self._reader.submit(pickle.load, process.stdout)
            while psutil.virtual_memory().available > _RESERVE:
                if memory:
                    used = self._serving.memory_info()
                    of_files = getattr(used, "shared", 0) if memory == "anonymous" else 0
                    samples.append((used.rss - of_files) / 1e9)
                if wait([coming], _INTERVAL).done:
                    pid, reply = coming.result()
                    self._serving = psutil.Process(pid)  # on Windows, what was started is its parent
                    return reply | {"memory": samples}
            self.close(OUT_OF_MEMORY)
            return {"status": OUT_OF_MEMORY}
        code = process.wait()
        return {"status": OUT_OF_MEMORY if code == -9 else f"failed with exit code {code:d}"}  # Linux kills with 9

    def pause(self, paused: bool) -> None:
        """Its children too."""
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGSTOP if paused else signal.SIGCONT)

    def close(self, status: str = "closed") -> None:
        """Later calls get this `status`."""
        self._closed_as = status
        with suppress(psutil.NoSuchProcess, BrokenPipeError), self._reader:
            for process in (*self._process.children(recursive=True), self._process):
                process.kill()
            self._process.stdin.close()
        self._process.wait()
        self._process.stdout.close()


class Here:
    """This process in a worker's place, for jobs that hold its tensors."""

    def call(self, function: Callable[..., Any], *arguments: Any, memory: str = "") -> dict[str, Any]:
        return answer(lambda: function(*arguments))

    def pause(self, paused: bool) -> None:
        """Nothing of a case runs between its turns."""

    def close(self, status: str = "") -> None:
        streams.built.clear()
