"""The small synthetic graph that the examples train on."""

import torch
from torch import Tensor

NUM_NODES, NUM_EDGES, NUM_FEATURES, NUM_CLASSES = 3000, 30_000, 16, 4


def communities() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`x`, `edge_index`, `y` and `train_mask`.

    Most edges stay within a class. Features are so noisy that they alone classify about half of the nodes.
    """
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(NUM_NODES) % NUM_CLASSES
    x = torch.randn(NUM_NODES, NUM_FEATURES, generator=generator) + 0.8 * torch.eye(NUM_CLASSES, NUM_FEATURES)[y]
    sources, targets = torch.randint(NUM_NODES, (2, NUM_EDGES), generator=generator)
    inside = torch.rand(NUM_EDGES, generator=generator) < 0.7
    edges = torch.stack([sources, torch.where(inside, targets - y[targets] + y[sources], targets)])
    return x, torch.cat([edges, edges.flip(0)], dim=1), y, torch.rand(NUM_NODES, generator=generator) < 0.5
