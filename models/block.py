"""The edges that one layer reads, from a batch or from a run of a graph's rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import torch
from torch import Tensor

from thanos_gnn.kernels.aggregate import aggregate, traceable
from thanos_gnn.kernels.backend import Backend, get_backend
from thanos_gnn.sampler import Batch, Graph
from thanos_gnn.sampler.batch import Attention, check_hops
from thanos_gnn.sampler.sharding import from_all


def check_plain(graph: Graph) -> None:
    if graph.types is not None:
        raise ValueError("this model reads only plain graphs, and this one has types: use a heterogeneous model")


def _cuts(offsets: Tensor, budget: int) -> list[int]:
    """The first row of each of at least one block, and then the number of rows."""
    cuts, num_rows = [0], len(offsets) - 1
    while len(cuts) == 1 or cuts[-1] < num_rows:
        near = offsets[cuts[-1] : cuts[-1] + budget + 1]
        work = near + torch.arange(len(near), device=near.device)
        cuts.append(min(cuts[-1] + int(torch.searchsorted(work, work[0] + budget)), num_rows))
    return cuts


def _checked_edges(
    rowptr: Tensor, sources: Tensor, num_nodes: int, nodes: list[int], edges: list[int]
) -> tuple[Tensor, Tensor]:
    """Compiled code cannot read a seal, and reads these copies so that it must wait for the check."""
    if not rowptr.dtype == sources.dtype == torch.int64:
        raise ValueError(f"batch.rowptr and sources must be int64; got {rowptr.dtype} and {sources.dtype}")
    if sources.is_cpu:  # a GPU would have to be waited for
        check_hops(rowptr, sources, num_nodes, nodes, edges)
    return rowptr.clone(), sources.clone()


_LIBRARY = torch.library.Library("thanos_gnn", "FRAGMENT")
_LIBRARY.define(
    "checked_edges(Tensor rowptr, Tensor sources, SymInt num_nodes, SymInt[] nodes, SymInt[] edges) -> (Tensor, Tensor)"
)
_LIBRARY.impl("checked_edges", _checked_edges, "CompositeExplicitAutograd")
_LIBRARY.impl("checked_edges", lambda rowptr, sources, *_: (rowptr.clone(), sources.clone()), "Meta")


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
    missed: Tensor | None = None
    """What `estimate` adds for each target, from a `History`."""
    # `torch.compile` cannot trace the lock that `cached_property` takes in Python 3.11.
    _targets: Tensor | None = field(default=None, init=False)
    _normalization: tuple[Tensor, Tensor] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        """`own` may be given without an end: `torch.compile` makes a constant of any size in a slice passed here."""
        self.own = slice(self.own.start, self.own.start + self.num_targets)

    @classmethod
    def of_batch(cls, batch: Batch, hops: int | None = None) -> "Block":
        """The first `hops` hops, or all. The kernels trust a block, so the batch is checked here."""
        check_plain(batch.graph)
        rowptr, sources = batch.rowptr, batch.sources
        counts = batch.nodes.shape[0], batch.num_sampled_nodes, batch.num_sampled_edges
        if torch.compiler.is_compiling():
            rowptr, sources = torch.ops.thanos_gnn.checked_edges(rowptr, sources, *counts)
            ops = traceable(batch.backend)
        else:
            batch.check()
            if sources.is_inference() and sources.is_cpu:  # its edits in place leave the seal whole
                check_hops(rowptr, sources, *counts)
            ops = get_backend(batch.backend, batch.device)
        if batch.scale.shape != sources.shape or batch.degrees.shape != batch.nodes.shape:
            raise ValueError("batch.scale must have a value for each edge, and batch.degrees one for each node")
        whole = cls(slice(0, None), rowptr, sources, batch.scale, batch.degrees, ops)
        return whole if hops is None else whole.first_hops(batch, hops)

    def first_hops(self, batch: Batch, hops: int) -> "Block":
        """Of `batch`'s block, all that a layer needs with `hops - 1` layers above it."""
        rows, edges = sum(batch.num_sampled_nodes[:hops]), sum(batch.num_sampled_edges[:hops])
        head = self.rowptr[: rows + 1], self.sources[:edges], self.scale[:edges]
        return Block(slice(0, None), *head, self.degrees, self.ops, self)

    def adding(self, missed: Tensor) -> "Block":
        return Block(slice(0, None), self.rowptr, self.sources, self.scale, self.degrees, self.ops, self, missed)

    @classmethod
    def covering(cls, graph: Graph, budget: int, backend: str, attention: Attention | None = None) -> Iterator["Block"]:
        """All rows in order, in blocks of at most `budget` edges and rows beyond their last row.

        On a partitioned graph they are this rank's, and then empty blocks until all ranks have had equally many.
        """
        check_plain(graph)
        graph.check_unchanged()
        graph.check_sources()
        if attention is not None:
            attention.check(graph)
        ops = get_backend(backend, graph.device)
        own, shift = graph.own, graph.partition.nodes.start if graph.partition else 0
        cuts = _cuts(own.offsets, budget)
        if graph.partition is not None:
            cuts += cuts[-1:] * (max(from_all(len(cuts), graph.partition.group)) - len(cuts))
        for first, last in pairwise(cuts):
            rowptr = own.offsets[first : last + 1]
            sources = own.indices[arms := slice(int(rowptr[0]), int(rowptr[-1]))].long()
            if attention is None:
                scale = torch.ones(len(sources), device=graph.device)
            else:
                scale = attention.rows[first:last].repeat_interleave(rowptr.diff()) * attention.arms[arms]
            yield cls(slice(shift + first, shift + last), rowptr - rowptr[0], sources, scale, graph.degrees, ops)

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

    @property
    def targets(self) -> Tensor:
        if self.whole is not None:
            return self.whole.targets[: self.sources.shape[0]]
        if self._targets is None:
            self._targets = torch.repeat_interleave(self.rowptr.diff(), output_size=self.sources.shape[0])
        return self._targets

    @property
    def normalization(self) -> tuple[Tensor, Tensor]:
        """GCN's 1 / sqrt((D_v + 1) (D_i + 1)) for each edge, and for each target with itself."""
        if self.whole is not None:
            edges, own = self.whole.normalization
            return edges[: self.sources.shape[0]], own[: self.num_targets]
        if self._normalization is None:
            own = (self.degrees[self.own] + 1.0).reciprocal_()
            self._normalization = (own.take(self.targets) / (self.degrees.take(self.sources) + 1.0)).sqrt_(), own
        return self._normalization

    def estimate(self, x: Tensor, edge_weight: Tensor, own_weight: Tensor | None = None) -> Tensor:
        """`combine` for x [N, F] and one weight an edge, which the estimator's `scale` multiplies."""
        own_weight = None if own_weight is None else own_weight.unsqueeze(1)
        out = self.combine(x.unsqueeze(1), (edge_weight * self.scale).unsqueeze(1), own_weight).squeeze(1)
        return out if self.missed is None else out + self.missed.to(out.dtype)

    def combine(self, x: Tensor, edge_weight: Tensor, own_weight: Tensor | None) -> Tensor:
        """For x [N, H, F]: each target's own row times any `own_weight` [R, H], plus its edges' by [E, H]."""
        return aggregate(x, edge_weight, self.rowptr, self.sources, self.ops, own_weight, self.own.start)
