"""The hardware and software behind a result."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import psutil
import torch

from thanos_gnn.sampler.checksums import crc32

_PACKAGES = ("thanos-gnn", "triton", "numba")
_ROOT = Path(__file__).resolve().parents[2]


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
    folders = (_ROOT / package for package in ("kernels", "sampler", "models", "harness"))
    files = (path for folder in folders for path in sorted(folder.rglob("*.py")))
    return f"crc-{crc32(path.read_text(encoding='utf-8') for path in files):08x}"


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].partition(":")[2].strip() if names else platform.processor()


def _commit() -> str | None:
    """That of the checkout which this code runs from, if it does."""
    if not (_ROOT / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "-C", str(_ROOT), "rev-parse", "--short", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
