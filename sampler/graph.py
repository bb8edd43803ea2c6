"""A checked graph: its rows, types and times. Where those live is its store's concern."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.edges import as_edge_index, sort_into_rows, sparse_shape, stored_edges
from thanos_gnn.sampler.memory import outside_inference_mode, table, versions, watched
from thanos_gnn.sampler.rows import Rows
from thanos_gnn.sampler.store.folder import Folder, write_folder
from thanos_gnn.sampler.store.local import Mapped, Store
from thanos_gnn.sampler.store.sharded import Sharded
from thanos_gnn.sampler.types import Types, bounds, ends
from thanos_gnn.sampler.validation import checked


class Graph(Rows):
    """Build one with `open` or a `from_` method, and leave its tensors unchanged.

    A typed graph has a row for each edge type and target. It numbers nodes and edges type after type.
    """

    store: Store

    @outside_inference_mode()
    def __init__(
        self,
        indptr: Any,
        indices: Any,
        edge_order: Any = None,
        times: Any = None,
        node_times: Any = None,
        types: Types | None = None,
    ) -> None:
        self._stand_on(Store(checked(Rows(indptr, indices, edge_order, times, node_times, types))))

    def _stand_on(self, store: Store) -> None:
        rows = store.whole
        shared = {"offsets": rows.offsets, "padded_degrees": rows.padded_degrees}
        self.knowing(**vars(rows) | shared, store=store, _versions=versions(rows.indptr, rows.indices))

    @classmethod
    @outside_inference_mode()
    def _of(cls, store: Store) -> Self:
        """A store vouches for its rows, so nothing is read."""
        graph = object.__new__(cls)
        graph._stand_on(store)
        return graph

    def check_unchanged(self) -> None:
        if versions(self.indptr, self.indices) != vars(self)["_versions"]:
            raise ValueError("the graph's indptr or indices was changed in place: build a new graph and sampler")

    def __reduce__(self) -> tuple[Any, tuple[Store]]:
        self.check_unchanged()
        return self._of, (self.store,)

    @classmethod
    @outside_inference_mode()
    def open(cls, path: str | os.PathLike[str], process_group: dist.ProcessGroup | None = None) -> "Graph":
        """Map the folder that `save` or `thanos-gnn convert` wrote into memory. It reads the offsets, but no edge.

        With a `process_group` it is partitioned: this rank holds a range of the rows, and draws with the others.
        """
        folder = Folder(path)
        return cls._of(Mapped(folder) if process_group is None else Sharded(folder, process_group))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the new folder `path`, for `open`. It has the types, the times and the caller's edge order too."""
        self.check_unchanged()
        write_folder(path, self)

    @property
    def partition(self) -> Sharded | None:
        """On a partitioned graph, its `nodes` are the slice that this rank holds."""
        return self.store if isinstance(self.store, Sharded) else None

    @classmethod
    def from_edge_index(
        cls, edge_index: Any, num_nodes: int | None = None, *, edge_times: Any = None, node_times: Any = None
    ) -> "Graph":
        """From PyG's [2, E] sources and targets, in any order. Nothing is added, merged or mirrored.

        Times are integers. With `node_times`, an edge has that of its source.
        """
        edge_index = as_edge_index("edge_index", edge_index)
        if num_nodes is None:
            num_nodes = max(int(edge_index.max()) + 1, 0) if edge_index.numel() else 0
        on_edges, on_nodes = (None if times is None else {None: times} for times in (edge_times, node_times))
        return cls.from_typed_edges({None: edge_index}, {None: num_nodes}, edge_times=on_edges, node_times=on_nodes)

    @classmethod
    def from_typed_edges(
        cls,
        edge_indices: Mapping[Any, Any],
        num_nodes: Mapping[Any, int],
        *,
        edge_times: Mapping[Any, Any] | None = None,
        node_times: Mapping[Any, Any] | None = None,
    ) -> "Graph":
        """`from_edge_index` with a dict by type for each argument. A type without times is always eligible."""
        types = Types(dict(num_nodes), tuple(edge_indices))
        return cls._of(Store(sort_into_rows(types, edge_indices, edge_times or {}, node_times or {})))

    @classmethod
    def from_csc(cls, indptr: Any, indices: Any) -> "Graph":
        """Node v's neighbours are `indices[indptr[v]:indptr[v + 1]]`.

        A contiguous tensor of int32 or int64 is kept, if torch would notice a change to it. All else is copied.
        """
        return cls(watched(checks.integers("indptr", indptr)), watched(checks.integers("indices", indices)))

    @classmethod
    def from_sparse(cls, adj_t: Any) -> "Graph":
        """From a square torch sparse tensor or `torch_sparse.SparseTensor` whose rows are targets.

        Every stored entry is an edge, whatever its value, and edges are numbered in storage order.
        """
        shape = sparse_shape(adj_t)
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"adj_t must be square; got shape {shape}")
        return cls.from_edge_index(stored_edges(adj_t), shape[0])

    def to(self, device: torch.device | str) -> "Graph":
        if self.indptr[:0].to(device).device == self.device:
            return self
        self.check_unchanged()
        return self._of(self.store.to(device))

    @cached_property
    def type_starts(self) -> tuple[Tensor, Tensor]:
        """The `bounds` of the types of nodes and of edges, on the device."""
        return self.offsets.new_tensor(bounds(self.layout.nodes)), self.offsets.new_tensor(bounds(self.edges_by_type))

    @cached_property
    def all_type_starts(self) -> Tensor:
        """`type_starts` as one, where edges are numbered on from the nodes."""
        return torch.cat([self.type_starts[0], self.type_starts[1][1:] + self.num_nodes])

    @cached_property
    def node_degrees(self) -> Tensor:
        """The number of edges into each node, of all types together."""
        if self.types is None:
            return self.degrees
        return table(self.device, np.int64, self.num_nodes).index_add_(0, self._targets(), self.degrees)

    def _targets(self) -> Tensor:
        """The node that each row belongs to."""
        nodes = [self.layout.nodes[ends(edge_type)[1]] for edge_type in self.layout.edge_types]
        return torch.cat([torch.arange(ids.start, ids.stop, device=self.device) for ids in (range(0), *nodes)])

    def edge_index(self) -> Tensor:
        """The [2, E] int64 sources and targets, in the caller's edge order."""
        sources = self.indices.to(self.device, torch.int64)
        targets = self._targets().repeat_interleave(self.degrees, output_size=self.num_edges)
        return torch.stack([self.to_edge_order(sources), self.to_edge_order(targets)])

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, device='{self.device}')"
