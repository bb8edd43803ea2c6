"""The edges that one layer reads, from a batch or from a run of a graph's rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from thanos_gnn.kernels.aggregate import aggregate
from thanos_gnn.kernels.backend import Backend, get_backend
from thanos_gnn.sampler import Batch, Graph


@dataclass
class Block:
    """Edges grouped by target. Sources and `own` index the layer's input, and targets its output."""

    own: slice
    """Where the targets themselves are in the input."""
    rowptr: Tensor
    sources: Tensor
    """-1 for padding."""
    scale: Tensor
    degrees: Tensor
    """Of each input node, in the whole graph."""
    ops: Backend
    whole: "Block | None" = None
    """A block that this one is the beginning of, and whose derived values it borrows."""

    @classmethod
    def of_batch(cls, batch: Batch, hops: int | None = None) -> "Block":
        """The first `hops` hops, or all."""
        ops = get_backend(batch.backend, batch.device)
        whole = cls(slice(0, batch.rowptr.shape[0] - 1), batch.rowptr, batch.sources, batch.scale, batch.degrees, ops)
        return whole if hops is None else whole.first_hops(batch, hops)

    def first_hops(self, batch: Batch, hops: int) -> "Block":
        """Of `batch`'s block, all that a layer needs with `hops - 1` layers above it."""
        rows, edges = sum(batch.num_sampled_nodes[:hops]), sum(batch.num_sampled_edges[:hops])
        head = self.rowptr[: rows + 1], self.sources[:edges], self.scale[:edges]
        return Block(slice(0, rows), *head, self.degrees, self.ops, self)

    @classmethod
    def covering(cls, graph: Graph, budget: int, backend: str) -> Iterator["Block"]:
        """All rows in order, in blocks of at most `budget` edges and rows beyond their last row."""
        ops = get_backend(backend, graph.device)
        work = graph.offsets + torch.arange(graph.num_nodes + 1, device=graph.device)
        first = 0
        while first < graph.num_nodes:
            last = min(int(torch.searchsorted(work, work[first] + budget)), graph.num_nodes)
            rowptr = graph.offsets[first : last + 1]
            sources = graph.indices[int(rowptr[0]) : int(rowptr[-1])].long()
            scale = torch.ones(len(sources), device=graph.device)
            yield cls(slice(first, last), rowptr - rowptr[0], sources, scale, graph.degrees, ops)
            first = last

    def compact(self, device: torch.device) -> tuple[Tensor, "Block"]:
        """The input rows that this block reads, and the same block on `device` over just those."""
        needed, sources = self.sources.unique(return_inverse=True)
        nodes = torch.cat([torch.arange(self.own.start, self.own.stop, device=needed.device), needed])
        return nodes, replace(
            self,
            own=slice(0, self.num_targets),
            rowptr=self.rowptr.to(device),
            sources=(sources + self.num_targets).to(device),
            scale=self.scale.to(device),
            degrees=self.degrees[nodes].to(device),
            ops=self.ops if device == self.sources.device else get_backend("auto", device),
        )

    @property
    def num_targets(self) -> int:
        return self.rowptr.shape[0] - 1

    @cached_property
    def targets(self) -> Tensor:
        if self.whole is not None:
            return self.whole.targets[: self.sources.shape[0]]
        return torch.repeat_interleave(self.rowptr.diff(), output_size=self.sources.shape[0])

    @cached_property
    def normalization(self) -> tuple[Tensor, Tensor]:
        """GCN's 1 / sqrt((D_v + 1) (D_i + 1)) for each edge, and for each target with itself."""
        if self.whole is not None:
            edges, own = self.whole.normalization
            return edges[: self.sources.shape[0]], own[: self.num_targets]
        own = (self.degrees[self.own] + 1.0).reciprocal_()
        return (own.take(self.targets) / (self.degrees.take(self.sources) + 1.0)).sqrt_(), own

    def estimate(self, x: Tensor, edge_weight: Tensor, own_weight: Tensor) -> Tensor:
        """`combine` for x [N, F] and one weight an edge, which the estimator's `scale` multiplies."""
        return self.combine(x.unsqueeze(1), (edge_weight * self.scale).unsqueeze(1), own_weight.unsqueeze(1)).squeeze(1)

    def combine(self, x: Tensor, edge_weight: Tensor, own_weight: Tensor) -> Tensor:
        """For x [N, H, F]: each target's own row times `own_weight` [R, H], plus its edges' by [E, H]."""
        return aggregate(x, edge_weight, self.rowptr, self.sources, self.ops, own_weight, self.own.start)
