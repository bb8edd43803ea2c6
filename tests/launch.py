"""Starting ranks, on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def torchrun(*arguments):
    """Returns everything that the two ranks printed. Ranks that deadlock are ended after ten minutes."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", *map(str, arguments)]
    env = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            output = process.communicate(timeout=600)[0]
        finally:
            process.terminate()  # which torchrun passes on to the ranks
    assert process.returncode == 0, output
    return output


def ranks_of(module, count, out):
    """Run `module` on the folder `out` as `count` ranks, which write to `out / "log"`. Returns their exit statuses."""
    env = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1", "WORLD_SIZE": str(count)}
    command, root = [sys.executable, "-m", module, out], Path(__file__).parents[1]
    with (out / "log").open("w") as log:
        ranks = [
            subprocess.Popen(command, cwd=root, env=env | {"RANK": str(rank)}, stdout=log, stderr=log)
            for rank in range(count)
        ]
    try:
        return [process.wait(600) for process in ranks]
    finally:
        for process in ranks:
            process.kill()
