"""Negative links, drawn on the graph's device from the sampler's own stream."""

import math
from typing import Any

import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.types import EdgeType, ends


class Candidates:
    """The nodes of one type, in order of time if they have one."""

    def __init__(self, graph: Graph, node_type: Any, name: str, weights: Any) -> None:
        own = graph.layout.nodes[node_type]
        self.count, self.times, self.order, self.totals = len(own), None, None, None
        if graph.node_times is not None:
            self.times, self.order = graph.node_times[own.start : own.stop].sort(stable=True)
        if weights is not None:
            weights = checks.vector(name, weights, len(own), graph.device, torch.float64)
            checks.check_weights(name, weights)
            if not weights.any():
                raise ValueError(f"{name} must have a weight above 0")
            self.totals = (weights if self.order is None else weights[self.order]).cumsum(0)

    def pick(self, numbers: Tensor, until: Tensor | None) -> Tensor:
        """One for each of the uniform `numbers`, among those not later than `until`, or else the earliest."""
        count: Any = self.count
        if self.times is not None and until is not None:
            count = torch.searchsorted(self.times, until.contiguous(), right=True).clamp_(min=1)
        if self.totals is None:
            picks = (numbers * count).long()
        else:
            picks = torch.searchsorted(self.totals, numbers * self.totals[count - 1], right=True)
            picks.masked_fill_(picks >= count, 0)
        return picks if self.order is None else self.order[picks]


class Negatives:
    """A binary negative has a random source and target, and a triplet's only a target. As in PyG, it may be an edge."""

    def __init__(self, graph: Graph, edge_type: EdgeType, sampling: NegativeSampling) -> None:
        source, target = ends(edge_type)
        self.sampling, self.binary = sampling, sampling.is_binary()
        self._sources = self._targets = Candidates(graph, target, "dst_weight", sampling.dst_weight)
        if self.binary and not (source == target and sampling.src_weight is sampling.dst_weight):
            self._sources = Candidates(graph, source, "src_weight", sampling.src_weight)

    def count(self, positives: int) -> int:
        return math.ceil(positives * self.sampling.amount)

    def numbers_for(self, positives: int) -> int:
        return self.count(positives) * (1 + self.binary)

    def pick(self, numbers: Tensor, until: Tensor | None) -> tuple[Tensor, Tensor]:
        """The sources, of which a triplet has none, and the targets. Every tensor has a row for each batch."""
        half = numbers.shape[1] // 2 if self.binary else 0
        if self._sources is not self._targets:
            return self._sources.pick(numbers[:, :half], until), self._targets.pick(numbers[:, half:], until)
        picks = self._targets.pick(numbers, until.repeat(1, 2) if self.binary and until is not None else until)
        return picks[:, :half], picks[:, half:]
