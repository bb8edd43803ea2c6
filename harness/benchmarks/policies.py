"""Policies to start a timing from. A fresh policy is uniform and reads no weights, which would flatter it."""

import torch
from torch import Tensor


def seeded_log_weights(kind: str, num_edges: int, seed: int = 0) -> Tensor:
    """ "learned": weights uniform in [0.1, 1.1]. "sharp": log-weights normal with standard deviation 10."""
    generator = torch.Generator().manual_seed(seed)
    if kind == "sharp":
        return torch.randn(num_edges, generator=generator).mul_(10)
    return torch.rand(num_edges, generator=generator).add_(0.1).log_()
