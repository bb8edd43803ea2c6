"""Choosing a device, and its memory."""

import os

import torch

from thanos_gnn.harness.errors import UserError


def choose_device(name: str) -> torch.device:
    """Under torchrun, a GPU with no number is that of the local rank."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"device {name!r} cannot be used ({cause:.80}); try --device cpu") from None
    return device


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's temporaries to the system, only to fault them in again.

    It keeps up to twice the largest block that it has seen freed, so free one of nearly its limit of 32 MiB.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def free_bytes(device: torch.device) -> int:
    """Of a GPU, with what torch holds and does not use."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused
