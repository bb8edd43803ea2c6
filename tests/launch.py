"""Starting two processes under torchrun, on loopback."""

import os
import socket
import subprocess
import sys


def torchrun(*arguments):
    """Returns everything that the two ranks printed. Ranks that deadlock are ended after ten minutes."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", *map(str, arguments)]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            output = process.communicate(timeout=600)[0]
        finally:
            process.terminate()  # which torchrun passes on to the ranks
    assert process.returncode == 0, output
    return output
