"""Exact passes over a whole graph, a block of rows at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.models.block import Block
from thanos_gnn.sampler import Features, Graph
from thanos_gnn.sampler.batch import Attention

Rowwise = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Sweep:
    """Tables have a row for each node that this rank holds, and stay on the device of the one that they came from.

    The work is done where `weight` is. Beside a mapped graph, tables on the host are files.
    """

    graph: Graph
    weight: Tensor
    budget: int
    """The most rows and edges at a time."""
    backend: str
    attention: Attention | None

    def map(self, function: Rowwise, x: Any) -> Tensor:
        """`function` of each row of `x`, which is widened first if it has 16 bits."""
        narrow = isinstance(x, Tensor) and x.element_size() < self.weight.element_size()
        if x.device == self.weight.device and not narrow and (self.graph.folder is None or not x.is_cpu):
            return function(x)
        if not narrow and function(probe := x[:1].to(self.weight.device)) is probe:
            return x
        return self._collect((function(rows.to(self.weight)) for rows in x.split(self.budget // 4 + 1)), x)

    def propagate(self, layer: Callable[[Tensor, Block], Tensor], x: Tensor, then: Rowwise) -> Tensor:
        """`then` of the `layer`'s output, which is itself never stored. On a partitioned graph this is collective."""
        graph, device = self.graph, self.weight.device
        blocks = Block.covering(graph, self.budget, self.backend, self.attention)
        if x.device == device == graph.device and graph.partition is None:
            return self._collect((then(layer(x, block)) for block in blocks), x)
        backend = self.backend if device == graph.device else "auto"
        rows = Features(x, device, 0, graph=graph, backend=backend, pin=False)
        compact = (block.compact(device) for block in blocks)
        return self._collect((then(layer(rows.read(nodes), local)) for nodes, local in compact), x)

    def _collect(self, runs: Iterable[Tensor], like: Tensor) -> Tensor:
        out, first = torch.empty(0), 0
        for number, rows in enumerate(runs):
            if not number:
                out = self.graph.zeros(len(like), *rows.shape[1:], dtype=rows.dtype, device=like.device)
            out[first : first + len(rows)] = rows
            first += len(rows)
        return out
