"""Samplers whose probabilities never change."""

from typing import Any

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.sampler import support
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.checksums import crc32
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.policy import Policy
from thanos_gnn.sampler.tickets import tickets_of


class UniformSampler(Sampler):
    """GraphSAGE: every k-subset of a node's D neighbours is equally likely, and `scale` is D / k.

    With `shared`, that still holds for each node, but the nodes of a hop tend to choose the same neighbours, so a
    large batch has fewer nodes (LABOR; Balın and Çatalyürek, 2023). It takes `Sampler`'s keyword options.

    Shared draws read all edges once to find repeated ones, and if there are any, keep a second array like `indices`.
    The nodes and the later copies of their edges may number 2³¹ together.
    """

    def __init__(self, graph: Graph, fanouts: Any = (3, 3), *, shared: bool = False, **options: Any) -> None:
        if shared:
            self.part = support.SHARED
        super().__init__(graph, fanouts, **options)
        if shared:
            self._adjacency = self._adjacency._replace(tickets=tickets_of(graph))

    @property
    def shared(self) -> bool:
        return self._adjacency.tickets is not None


class FullSampler(Sampler):
    """Vanilla: every neighbour within `num_hops`, with `scale` 1. It takes `Sampler`'s keyword options."""

    def __init__(self, graph: Graph, num_hops: int = 2, **options: Any) -> None:
        super().__init__(graph, [-1] * checks.whole_number("num_hops", num_hops, 1), **options)


class WeightedSampler(Sampler):
    """Includes each edge with probability proportional to its weight, capped at 1, and `scale` is 1 / p.

    `weights` has one finite value an edge, 0 or more, in the caller's edge order. An edge of weight 0 is
    never drawn, even at fan-out -1. On a partitioned graph every rank gives all weights, and keeps those of its rows.
    It takes `Sampler`'s keyword options.
    """

    part = support.WEIGHTS
    _policy: Policy

    def __init__(self, graph: Graph, fanouts: Any, weights: Any, **options: Any) -> None:
        super().__init__(graph, fanouts, **options)
        weights = checks.vector("weights", weights, graph.num_edges, graph.indices.device, torch.float64)
        checks.check_weights("weights", weights)
        weights = graph.to_row_order(weights)
        positive = weights > 0
        if len(set(graph.store.from_holders(crc32([positive])))) > 1:  # a rank counts the arms that it asks another for
            raise ValueError("on a partitioned graph every rank must give the same weights, but their zeros differ")
        if not positive.all():
            self._draw_from(graph.store.keeping(positive))
        weights = weights[graph.store.arms].to(graph.device)
        self._positive = weights > 0
        self._policy = Policy(self._drawable.held, self._ops, gamma=0.0)
        self._policy.assign(weights[self._positive].log().float())

    def _scale(self, probs: Tensor, degree_over_k: Tensor) -> Tensor:
        return degree_over_k.sign() / probs

    def _probabilities(self, k: int) -> Tensor:
        probs = self._policy.probabilities(k)
        return probs.new_zeros(len(self._positive)).masked_scatter_(self._positive, probs)
