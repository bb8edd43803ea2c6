"""Allocating the tables that are read at random."""

import numpy as np
import torch
from torch import Tensor


def table(device: torch.device, dtype: type, *shape: int) -> Tensor:
    """Zeros. NumPy asks the system for huge pages and torch does not; random reads are much faster on them."""
    zeros = torch.from_numpy(np.zeros(shape, dtype))
    return zeros if device.type == "cpu" else torch.zeros_like(zeros, device=device)
