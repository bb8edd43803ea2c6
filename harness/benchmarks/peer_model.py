"""What the peers' training steps have in common. Each has our dropout and, on a CPU, a kept buffer for its features."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from thanos_gnn.harness.benchmarks.peers import Files, gatherer, load
from thanos_gnn.models.dropout import relu_dropout


class AggregateFirst(nn.Module):
    """A layer of `model` that multiplies only its targets' rows. `aggregate(block, h)` sums their neighbours.

    A plain sum spares a peer the work of GCN's normalisation, and of GraphSAGE's mean.
    """

    def __init__(self, model: str, aggregate: Callable[[Any, Tensor], Tensor], inputs: int, outputs: int) -> None:
        super().__init__()
        self.aggregate, self.neighbours = aggregate, nn.Linear(inputs, outputs)
        self.root = nn.Linear(inputs, outputs, bias=False) if model == "sage" else None

    def forward(self, block: Any, h: Tensor) -> Tensor:
        out = self.neighbours(self.aggregate(block, h))
        return out if self.root is None else out.addmm_(h[: len(out)], self.root.weight.T)


class Stack(nn.Module):
    """Each layer takes its own block of edges."""

    def __init__(self, layers: Iterable[nn.Module], dropout: float) -> None:
        super().__init__()
        self.layers, self.dropout = nn.ModuleList(layers), dropout

    def forward(self, h: Tensor, blocks: Sequence[Any]) -> Tensor:
        for depth, (layer, block) in enumerate(zip(self.layers, blocks, strict=True)):
            h = layer(block, relu_dropout(h, self.dropout, True) if depth else h)
        return h


def learner(files: Files, model: nn.Module, lr: float) -> Callable[..., None]:
    """A step of Adam on `model(x[nodes], *edges, **options)`, whose first rows are the logits of the `seeds`."""
    y, on_cpu = load(files, "y"), files.device.type == "cpu"
    read, fused = gatherer(files, "reused" if on_cpu else "new"), not on_cpu or torch.__version__ >= "2.4"
    optimizer = torch.optim.Adam(model.to(files.device).parameters(), lr, foreach=not fused, fused=fused)

    def learn(seeds: Tensor, nodes: Tensor, *edges: Any, **options: Any) -> None:
        logits = model(read(nodes), *edges, **options)
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits[: len(seeds)], y[seeds]).backward()
        optimizer.step()

    return learn
