"""Dropout that is cheap on a CPU, where torch's own takes as long as a step's matrix products."""

import numpy as np
import torch
from torch import Tensor

_LEVELS = 2**16


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """As `torch.nn.functional.dropout`, seeded by torch's generator. On a CPU `rate` is rounded to 2^-16."""
    if not training or rate == 0:
        return x
    if x.device.type != "cpu":
        return torch.nn.functional.dropout(x, rate)
    cut = min(round(rate * _LEVELS), _LEVELS - 1)
    bits = np.random.SFC64(torch.randint(2**62, (1,), device="cpu").numpy()).random_raw(x.numel() // 4 + 1)
    kept = bits.view(np.uint16)[: x.numel()] >= cut
    mask = torch.from_numpy(kept.view(np.uint8)).view(x.shape).to(x.dtype)
    return x * mask.mul_(_LEVELS / (_LEVELS - cut))
