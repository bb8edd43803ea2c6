"""The edges that one layer reads, from a batch or from a run of a graph's rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.kernels.aggregate import aggregate, traceable
from thanos_gnn.kernels.backend import Backend, get_backend
from thanos_gnn.sampler import Batch, Graph, support
from thanos_gnn.sampler.batch import Attention, check_hops
from thanos_gnn.sampler.rows import spans

Coefficients = tuple[Tensor, Tensor | None]
"""Each edge's in its target's sum, and each target's own, if it is a term of that."""


def check_plain(graph: Graph, reader: str = "this model") -> None:
    if graph.types is not None:
        support.check(support.Part(reader, support.Need.ONE_TYPE), support.TYPES)


def as_batch(batch: Any) -> Batch:
    """A loader's batch as it was drawn, with its nodes in the same order."""
    if isinstance(batch, Batch):
        return batch
    from thanos_gnn.sampler.pyg.origin import origin_of

    return origin_of(batch).batch


def _checked_edges(
    rowptr: Tensor, sources: Tensor, num_nodes: int, nodes: list[int], edges: list[int]
) -> tuple[Tensor, Tensor]:
    """Compiled code cannot tell if a batch was edited. It reads these copies, so that it must wait for the check."""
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
    """Edges grouped by target. Sources and `target_rows` index the layer's input, and targets its output."""

    target_rows: slice
    """Where the targets themselves are in the input."""
    rowptr: Tensor
    sources: Tensor
    """-1 for padding."""
    scale: Tensor
    degrees: Tensor
    """Of each input node, in the whole graph."""
    ops: Backend
    edge_attr: Tensor | None = None
    """A row for each edge."""
    whole: "Block | None" = None
    """A block that this one is the beginning of, and whose derived values it borrows."""
    # `torch.compile` cannot trace the lock that `cached_property` takes in Python 3.11.
    _targets: Tensor | None = field(default=None, init=False)
    _coefficients: dict[str, Coefficients] = field(init=False)

    def __post_init__(self) -> None:
        """`target_rows` may have no end: `torch.compile` makes a constant of any size in a slice passed here."""
        self.target_rows = slice(self.target_rows.start, self.target_rows.start + self.num_targets)
        self._coefficients = {}

    @classmethod
    def of_batch(cls, batch: Batch, edge_attr: Tensor | None = None) -> "Block":
        """All its hops. The kernels trust a block, so the batch is checked here."""
        check_plain(batch.graph)
        rowptr, sources = batch.rowptr, batch.sources
        counts = batch.nodes.shape[0], batch.num_sampled_nodes, batch.num_sampled_edges
        if torch.compiler.is_compiling():
            rowptr, sources = torch.ops.thanos_gnn.checked_edges(rowptr, sources, *counts)
            ops = traceable(batch.backend)
        else:
            batch.check()
            if sources.is_inference() and sources.is_cpu:  # torch does not count its edits in place
                check_hops(rowptr, sources, *counts)
            ops = get_backend(batch.backend, batch.device)
        if batch.scale.shape != sources.shape or batch.degrees.shape != batch.nodes.shape:
            raise ValueError("batch.scale must have a value for each edge, and batch.degrees one for each node")
        return cls(slice(0, None), rowptr, sources, batch.scale, batch.degrees, ops, edge_attr)

    def first_hops(self, batch: Batch, hops: int) -> "Block":
        """Of `batch`'s block, all that a layer needs with `hops - 1` layers above it.

        If the batch has fewer hops, all its nodes are targets, and those that its last hop reached have no edges.
        """
        rows, edges = sum(batch.num_sampled_nodes[:hops]), sum(batch.num_sampled_edges[:hops])
        rowptr = self.rowptr[: rows + 1]
        whole: Block | None = self
        if hops > len(batch.num_sampled_edges):
            rowptr, whole = torch.nn.functional.pad(rowptr, (0, rows - self.num_targets), value=edges), None
        sources, scale = self.sources[:edges], self.scale[:edges]
        edge_attr = None if self.edge_attr is None else self.edge_attr[:edges]
        return Block(slice(0, None), rowptr, sources, scale, self.degrees, self.ops, edge_attr, whole)

    @classmethod
    def covering(
        cls, graph: Graph, budget: int, backend: str, attention: Attention | None = None, wanted: Tensor | None = None
    ) -> Iterator["Block"]:
        """The store's `blocks`, with every edge counted once, or as `attention` has it.

        Nodes outside the mask `wanted` are left with no edges.
        """
        graph.check_unchanged()
        if attention is not None:
            attention.check(graph)
        ops = get_backend(backend, graph.device)
        for rows, run, rowptr in graph.store.blocks(budget):
            arms: Any = run
            if wanted is not None:
                arms, rowptr = spans(rowptr[:-1] + run.start, rowptr.diff() * wanted[rows])
            sources = graph.store.held.indices[arms].long()
            if attention is None:
                scale = torch.ones(len(sources), device=graph.device)
            else:
                scale = attention.rows[rows].repeat_interleave(rowptr.diff()) * attention.arms[arms]
            yield cls(rows, rowptr, sources, scale, graph.degrees, ops)

    def compact(self, device: torch.device) -> tuple[Tensor, "Block"]:
        """The input rows that this block reads, and the same block on `device` over just those."""
        needed, sources = self.sources.unique(return_inverse=True)
        nodes = torch.cat([torch.arange(self.target_rows.start, self.target_rows.stop, device=needed.device), needed])
        return nodes, replace(
            self,
            target_rows=slice(0, None),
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

    def coefficients(self, name: str, compute: Callable[["Block"], Coefficients]) -> Coefficients:
        """`compute` runs once for each `name`, however many layers read this block or a beginning of it."""
        if self.whole is not None:
            edges, selves = self.whole.coefficients(name, compute)
            return edges[: self.sources.shape[0]], None if selves is None else selves[: self.num_targets]
        if name not in self._coefficients:
            self._coefficients[name] = compute(self)
        return self._coefficients[name]

    def total(self, x: Tensor) -> Tensor:
        """The estimate of each target's plain sum over its neighbours' rows of x [N, F]."""
        return self.combine(x.unsqueeze(1), self.scale.unsqueeze(1), None).squeeze(1)

    def total_of_edges(self, values: Tensor) -> Tensor:
        """`total`, for values [E, F] that have a row for each edge."""
        own = torch.arange(values.shape[0], device=values.device).masked_fill(self.sources < 0, -1)
        return replace(self, sources=own).total(values)

    def estimate(self, x: Tensor, edge_weight: Tensor, self_weight: Tensor | None = None) -> Tensor:
        """`combine` for x [N, F] and one weight an edge, which the estimator's `scale` multiplies."""
        self_weight = None if self_weight is None else self_weight.unsqueeze(1)
        return self.combine(x.unsqueeze(1), (edge_weight * self.scale).unsqueeze(1), self_weight).squeeze(1)

    def combine(self, x: Tensor, edge_weight: Tensor, self_weight: Tensor | None) -> Tensor:
        """For x [N, H, F]: each target's own row times any `self_weight` [R, H], plus its edges' by [E, H]."""
        return aggregate(x, edge_weight, self.rowptr, self.sources, self.ops, self_weight, self.target_rows.start)
