"""Tensors that outlive a call: allocating them, and knowing that they are still one's own."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor


@contextmanager
def outside_inference_mode() -> Iterator[None]:
    """A tensor that is made in inference mode can be neither changed nor saved for a gradient outside it."""
    if not torch.is_inference_mode_enabled():
        yield
        return
    grad_enabled = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(grad_enabled):
        yield


@outside_inference_mode()
def table(device: torch.device, dtype: type, *shape: int) -> Tensor:
    """Zeros. NumPy asks the system for huge pages and torch does not; random reads are much faster on them."""
    zeros = torch.from_numpy(np.zeros(shape, dtype))
    return zeros if device.type == "cpu" else torch.zeros_like(zeros, device=device)


def versions(*tensors: Tensor) -> list[int]:
    """These move on when torch changes a tensor in place, except for one that was made in inference mode."""
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def unshare(*tensors: Tensor) -> None:
    """`torch.multiprocessing` hands a child its parent's own memory, where pickling should give it a copy."""
    for tensor in tensors:
        if tensor.is_shared():
            tensor.data = tensor.clone()
