"""The hardware and software behind a result."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import zlib
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import psutil
import torch

_PACKAGES = ("thanos-gnn", "triton", "numba")


def versions() -> dict[str, str]:
    found = {name: next(iter(distributions(name=name)), None) for name in _PACKAGES}
    return {"torch": str(torch.__version__)} | {name: p.version if p else "" for name, p in found.items()}


def environment(device: torch.device) -> dict[str, Any]:
    return {
        "cpu": _cpu(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version()} | versions(),
        "commit": _commit(),
        "command": shlex.join(["thanos-gnn", *sys.argv[1:]]),
    }


@cache
def code_checksum() -> str:
    """Of this package's source, wherever it is installed."""
    root, value = Path(__file__).resolve().parents[2], 0
    for package in ("kernels", "sampler", "models", "harness"):
        for path in sorted((root / package).rglob("*.py")):
            value = zlib.crc32(path.read_text(encoding="utf-8").encode(), value)
    return f"crc-{value:08x}"


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].partition(":")[2].strip() if names else platform.processor()


def _commit() -> str | None:
    """That of the checkout which this code runs from, if it does."""
    root = Path(__file__).resolve().parents[2]
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "-C", str(root), "rev-parse", "--short", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
