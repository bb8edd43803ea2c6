"""Where a run's tensors live."""

import os

import torch
from torch import Tensor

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


def place_features(x: Tensor, device: torch.device, on_host: bool) -> Tensor:
    """`x` on `device`, unless it is to stay on the host or would take over half of a GPU's free memory."""
    if device.type == "cuda" and (on_host or 2 * x.nbytes > torch.cuda.mem_get_info(device)[0]):
        return x
    return x.to(device)


def gather_features(x: Tensor, nodes: Tensor) -> Tensor:
    """The rows of `nodes`, on their device. Host rows cross to a GPU through pinned memory."""
    if x.device == nodes.device:
        return x.index_select(0, nodes)
    pinned = torch.empty(len(nodes), x.shape[1], dtype=x.dtype, pin_memory=True)
    return torch.index_select(x, 0, nodes.cpu(), out=pinned).to(nodes.device, non_blocking=True)
