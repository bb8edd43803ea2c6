"""A graph in compressed sparse column form: each node's row lists the sources of the edges into it."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.memory import table


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Build one with `from_edge_index`, `from_csc` or `from_sparse`, and leave its tensors unchanged."""

    indptr: Tensor
    indices: Tensor
    edge_order: Tensor | None = None
    """For each position of `indices`, the caller's number for that edge; None where they are the same."""

    @classmethod
    def from_edge_index(cls, edge_index: Any, num_nodes: int | None = None) -> "Graph":
        """From PyG's [2, E] sources and targets, in any order. Nothing is added, merged or mirrored."""
        edge_index = checks.integers("edge_index", edge_index)
        if edge_index.dim() != 2 or len(edge_index) != 2:
            raise ValueError(f"edge_index must have shape [2, E]; got {list(edge_index.shape)}")
        sources, targets = edge_index[0], edge_index[1]
        if num_nodes is None:
            num_nodes = max(int(edge_index.max()) + 1, 0) if edge_index.numel() else 0
        num_nodes = checks.whole_number("num_nodes", num_nodes, 0)
        checks.check_ids("edge_index", edge_index, num_nodes)
        order = None if (targets.diff() >= 0).all() else targets.argsort(stable=True)
        indices = sources.to(torch.int32 if num_nodes < 2**31 else torch.int64, copy=True)
        indptr = offsets_from(torch.bincount(targets, minlength=num_nodes))
        return cls(indptr, indices.contiguous() if order is None else indices[order], order)

    @classmethod
    def from_csc(cls, indptr: Any, indices: Any) -> "Graph":
        """Node v's neighbours are `indices[indptr[v]:indptr[v + 1]]`. Contiguous int32 or int64 is not copied."""
        indices = checks.integers("indices", indices).contiguous()
        indptr = checks.integers("indptr", indptr).to(indices.device).contiguous()
        if indices.dim() != 1:
            raise ValueError(f"indices must be a vector; got shape {list(indices.shape)}")
        checks.check_indptr(indptr, len(indices))
        checks.check_ids("indices", indices, len(indptr) - 1)
        return cls(indptr, indices)

    @classmethod
    def from_sparse(cls, adj_t: Any) -> "Graph":
        """From a square torch sparse tensor or `torch_sparse.SparseTensor` whose rows are targets.

        Every stored entry is an edge, whatever its value, and edges are numbered in storage order.
        """
        if not (adj_t.layout != torch.strided if isinstance(adj_t, Tensor) else hasattr(adj_t, "sparse_sizes")):
            raise TypeError(f"adj_t must be a torch sparse tensor or a SparseTensor; got {type(adj_t).__name__}")
        shape = list(adj_t.shape if isinstance(adj_t, Tensor) else adj_t.sparse_sizes())
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"adj_t must be square; got shape {shape}")
        if not isinstance(adj_t, Tensor):
            return cls.from_csc(*adj_t.csr()[:2])
        if adj_t.layout == torch.sparse_csr:
            return cls.from_csc(adj_t.crow_indices(), adj_t.col_indices())
        if adj_t.layout == torch.sparse_coo:
            return cls.from_edge_index(adj_t._indices().flip(0), shape[0])
        if adj_t.layout == torch.sparse_csc:
            sources = torch.repeat_interleave(adj_t.ccol_indices().diff())
            return cls.from_edge_index(torch.stack([sources, adj_t.row_indices()]), shape[0])
        raise ValueError(f"adj_t must be in COO, CSR or CSC layout; got {adj_t.layout}")

    def to(self, device: torch.device | str) -> "Graph":
        indices = self.indices.to(device)
        if indices is self.indices:
            return self
        return Graph(self.indptr.to(device), indices, None if self.edge_order is None else self.edge_order.to(device))

    @cached_property
    def device(self) -> torch.device:
        return self.indices.device

    @cached_property
    def num_nodes(self) -> int:
        return self.indptr.shape[0] - 1

    @property
    def num_edges(self) -> int:
        return self.indices.shape[0]

    @cached_property
    def offsets(self) -> Tensor:
        """`indptr` as int64, which the kernels take."""
        return self.indptr.long()

    @cached_property
    def padded_degrees(self) -> Tensor:
        """The degrees and then a 0, which is what the padding id -1 looks up."""
        degrees = table(self.device, np.int64, self.num_nodes + 1)
        torch.diff(self.offsets, out=degrees[:-1])
        return degrees

    @property
    def degrees(self) -> Tensor:
        """The number of edges into each node."""
        return self.padded_degrees[:-1]

    @cached_property
    def max_degree(self) -> int:
        return int(self.padded_degrees.max())

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same rows, whatever their device or integer type."""
        checksum = 0
        for chunk in (*self.indptr.split(2**20), *self.indices.split(2**20)):
            checksum = zlib.crc32(chunk.to("cpu", torch.int64).numpy().data, checksum)
        return f"{self.num_nodes} nodes, {self.num_edges} edges, checksum {checksum:08x}"

    def edge_index(self) -> Tensor:
        """The [2, E] int64 sources and targets, in the caller's edge order."""
        targets = torch.repeat_interleave(self.degrees, output_size=self.num_edges)
        return torch.stack([self.to_edge_order(self.indices.long()), self.to_edge_order(targets)])

    def to_edge_order(self, values: Tensor) -> Tensor:
        """One value an edge, from the order of `indices` to the caller's."""
        return values if self.edge_order is None else torch.empty_like(values).index_copy_(0, self.edge_order, values)

    def to_row_order(self, values: Tensor) -> Tensor:
        """One value an edge, from the caller's order to that of `indices`."""
        return values if self.edge_order is None else values[self.edge_order]

    def arms_of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The positions in `indices` of all edges into `rows`, and each row's offset among those."""
        return spans(self.offsets[rows], self.degrees[rows])

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, device='{self.device}')"


def offsets_from(counts: Tensor) -> Tensor:
    """0 and then the running sum of `counts`."""
    offsets = counts.new_zeros(counts.shape[0] + 1)
    torch.cumsum(counts, 0, out=offsets[1:])
    return offsets


def spans(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The ranges [start, start + count) end to end, and the offset of each among them."""
    rowptr = offsets_from(counts)
    shifts = torch.repeat_interleave(starts - rowptr[:-1], counts)
    return shifts.add_(torch.arange(len(shifts), device=shifts.device)), rowptr
