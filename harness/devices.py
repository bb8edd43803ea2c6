"""Where a run's tensors live."""

import os
from collections.abc import Callable

import torch
from torch import Tensor, nn

from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler import Features
from thanos_gnn.sampler.free_memory import available_bytes

_USABLE = 0.85
"""The rest of a GPU is left for the model, its batches and the blocks of exact inference."""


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


def place_features(x: Tensor, device: torch.device, on_host: bool, beside: int | None = None) -> Tensor:
    """`x` on `device`, unless it is to stay on the host or a GPU has no room for it and so many bytes `beside` it.

    By default those are as many as its own.
    """
    needed = x.nbytes + (x.nbytes if beside is None else beside)
    if device.type == "cuda" and (on_host or needed > _USABLE * free_bytes(device)):
        return x
    return x.to(device)


def place_model(build: Callable[[], nn.Module], device: torch.device) -> nn.Module:
    """A model whose weights, gradients and Adam's two moments cannot fit is refused before it is built.

    A host would promise the memory, and then kill the process for using it.
    """
    with torch.device("meta"):
        needed = 4 * sum(weight.nbytes for weight in build().parameters())
    if needed > (free := free_bytes(device) if device.type == "cuda" else available_bytes()):
        raise UserError(
            f"the model needs {needed / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free; lower --hidden"
        )
    return build().to(device)


def free_bytes(device: torch.device) -> int:
    """Of a GPU, with what torch holds and does not use."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def gather_features(x: Tensor, nodes: Tensor) -> Tensor:
    """The rows of `nodes`, on their device. To read more than once, keep a `Features`."""
    return Features(x, nodes.device, 0, pin=False).read(nodes)
