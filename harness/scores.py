"""Loss and score, for one label a node or several."""

import torch
from torch import Tensor, nn


def losses(logits: Tensor, y: Tensor) -> Tensor:
    """The cross-entropy of each node."""
    if y.dim() == 1:
        return nn.functional.cross_entropy(logits, y, reduction="none", ignore_index=-1)
    return nn.functional.binary_cross_entropy_with_logits(logits, y, reduction="none").mean(1)


def metric(y: Tensor) -> str:
    return "accuracy" if y.dim() == 1 else "micro-f1"


def score(logits: Tensor, y: Tensor) -> float:
    """Micro-F1, which with one label a node is accuracy."""
    y = y.to(logits.device)
    if y.dim() == 1:
        return int((logits.argmax(1) == y).sum()) / len(y)
    said, true = logits > 0, y > 0
    return 2 * int((said & true).sum()) / max(int(torch.count_nonzero(said) + true.sum()), 1)
