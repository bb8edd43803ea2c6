"""A graph in compressed sparse column form: each node's row lists the sources of the edges into it."""

import math
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.edges import as_edge_index, sort_into_rows, sparse_shape, stored_edges
from thanos_gnn.sampler.mapped import Folder, runs_of
from thanos_gnn.sampler.memory import on_disk, outside_inference_mode, table, versions, watched
from thanos_gnn.sampler.partition import Partition
from thanos_gnn.sampler.types import Types, bounds, ends


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Build one with `open` or a `from_` method, and leave its tensors unchanged.

    A typed graph has a row for each edge type and target. It numbers nodes and edges type after type.
    """

    indptr: Tensor
    indices: Tensor
    edge_order: Tensor | None = None
    """For each position of `indices`, the caller's number for that edge; None where they are the same."""
    times: Tensor | None = None
    """For each position of `indices`, ascending within a row."""
    node_times: Tensor | None = None
    """If the times are those of the edges' sources."""
    types: Types | None = None

    @outside_inference_mode()
    def __post_init__(self) -> None:
        """The kernels trust a graph, so all that they read is checked here."""
        own = vars(self)
        own["indices"] = indices = checks.integers("indices", self.indices).contiguous()
        own["indptr"] = indptr = checks.integers("indptr", self.indptr).to(self.device).contiguous()
        if indices.dim() != 1:
            raise ValueError(f"indices must be a vector; got shape {list(indices.shape)}")
        checks.check_indptr(indptr, len(indices))
        if self.num_rows != (rows := bounds(self.layout.rows)[-1]):
            raise ValueError(f"indptr must have {rows + 1} offsets for these types; got {len(indptr)}")
        checks.check_ids("indices", indices, self.num_nodes)
        for name, length in (("edge_order", len(indices)), ("times", len(indices)), ("node_times", self.num_nodes)):
            if own[name] is not None:
                own[name] = checks.integer_vector(name, own[name], length, self.device)
        if self.times is not None and not torch.isin((self.times[1:] < self.times[:-1]).nonzero() + 1, indptr).all():
            raise ValueError("times must ascend within each row")
        own["_versions"] = versions(indptr, indices)

    def check_unchanged(self) -> None:
        if versions(self.indptr, self.indices) != vars(self)["_versions"]:
            raise ValueError("the graph's indptr or indices was changed in place: build a new graph and sampler")

    def check_sources(self) -> None:
        """Call this before a pass over all edges. Those of a mapped graph were not read when it was opened."""
        if self.folder is not None and self.device.type == "cpu":
            checks.check_ids(f"the ids in {self.folder / 'indices.npy'}", self.own.indices, self.num_nodes)

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        if self.folder is not None and self.device.type == "cpu":
            return _reopened, (self.folder, self.fingerprint)
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @classmethod
    def _vouched(cls, **known: Any) -> Self:
        """Nothing is read or checked. `known` has fields, and the values of cached properties."""
        graph = object.__new__(cls)
        vars(graph).update(known, _versions=versions(*(known[name] for name in ("indptr", "indices") if name in known)))
        return graph

    @classmethod
    @outside_inference_mode()
    def open(cls, path: str | os.PathLike[str], process_group: dist.ProcessGroup | None = None) -> "Graph":
        """Map the folder that `thanos-gnn convert` wrote into memory. It reads the offsets, but no edge.

        With a `process_group` it is partitioned: this rank holds a range of the rows, and draws with the others.
        """
        folder = Folder(path)
        known = {name: folder.manifest[name] for name in ("max_degree", "fingerprint")} | {"folder": folder.path}
        indptr, indices, degrees = (folder[name] for name in ("indptr", "indices", "degrees"))
        if not _offsets_fit(indptr, indices, degrees, folder.manifest["max_degree"]):
            raise folder.damaged("indptr.npy, degrees.npy and indices.npy do not fit each other")
        if process_group is None:
            return Graph._vouched(indptr=indptr, indices=indices, padded_degrees=degrees, **known)
        partition = Partition(indptr, process_group)
        offsets = indptr[partition.nodes.start : partition.nodes.stop + 1] - partition.edges.start
        own = Graph._vouched(indptr=offsets, indices=indices[partition.edges])
        return _Partitioned._vouched(indptr=indptr, padded_degrees=degrees, own=own, partition=partition, **known)

    @cached_property
    def folder(self) -> Path | None:
        """The one that it was opened from."""
        return None

    @cached_property
    def partition(self) -> Partition | None:
        return None

    @property
    def own(self) -> "Graph":
        """The rows that this rank holds, numbered from 0. Their sources keep their numbers."""
        return vars(self).get("own", self)

    def own_rows(self, values: Any) -> Any:
        """Of `values` with a row for each node, those of the nodes that this rank holds. They may be all there is."""
        held = self.num_nodes if self.partition is None else self.own.num_rows
        if values.shape[0] == held:
            return values
        if self.partition is None or values.shape[0] != self.num_nodes:
            raise ValueError(f"there must be a row for each of {self.num_nodes} nodes; got {values.shape[0]} rows")
        return values[self.partition.nodes]

    def require_whole(self, what: str) -> None:
        if self.partition is not None:
            raise ValueError(f"{what} cannot be used on a partitioned graph, where each rank holds only some rows")

    @outside_inference_mode()
    def zeros(self, *shape: int, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Room for values that grow with the graph. If that is mapped from disk, so are those on the host."""
        if self.folder is None or device.type != "cpu" or not math.prod(shape):
            return torch.zeros(shape, dtype=dtype, device=device)
        return torch.from_numpy(on_disk(np.uint8, math.prod(shape) * dtype.itemsize)).view(dtype).view(shape)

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
        types = Types({None: checks.whole_number("num_nodes", num_nodes, 0)}, (None,))
        times = ({} if given is None else {None: given} for given in (edge_times, node_times))
        return cls(*sort_into_rows(types, {None: edge_index}, *times))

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
        counts = {key: checks.whole_number(f"num_nodes of {key!r}", count, 0) for key, count in num_nodes.items()}
        types = Types(counts, tuple(edge_indices))
        return cls(*sort_into_rows(types, edge_indices, edge_times or {}, node_times or {}), types)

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
        if self.folder is not None:
            self.check_sources()  # a GPU's kernels do not
            return self._moved(device)
        return Graph(self.indptr, self.indices.to(device), self.edge_order, self.times, self.node_times, self.types)

    @outside_inference_mode()
    def _moved(self, device: torch.device | str) -> Self:
        known = {name: vars(self).get(name) for name in ("indptr", "indices", "padded_degrees")}
        moved: dict[str, Any] = {name: value.to(device) for name, value in known.items() if value is not None}
        moved |= {
            name: vars(self)[name]
            for name in ("max_degree", "fingerprint", "folder", "partition")
            if name in vars(self)
        }
        return self._vouched(**moved, **({} if self.partition is None else {"own": self.own._moved(device)}))

    @cached_property
    def device(self) -> torch.device:
        return self.own.indices.device

    @cached_property
    def layout(self) -> Types:
        """`types`, or for a plain graph the one type None."""
        return self.types or Types({None: self.num_rows}, (None,))

    @cached_property
    def edges_by_type(self) -> dict[Any, range]:
        starts = self.offsets[bounds(self.layout.rows)].tolist()
        return dict(zip(self.layout.edge_types, map(range, starts, starts[1:]), strict=True))

    @cached_property
    def type_starts(self) -> tuple[Tensor, Tensor]:
        """The `bounds` of the types of nodes and of edges, on the device."""
        return self.offsets.new_tensor(bounds(self.layout.nodes)), self.offsets.new_tensor(bounds(self.edges_by_type))

    @cached_property
    def all_type_starts(self) -> Tensor:
        """`type_starts` as one, where edges are numbered on from the nodes."""
        return torch.cat([self.type_starts[0], self.type_starts[1][1:] + self.num_nodes])

    @cached_property
    def num_nodes(self) -> int:
        return sum(self.layout.num_nodes.values())

    @property
    def num_rows(self) -> int:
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
        degrees = table(self.device, np.int64, self.num_rows + 1)
        torch.diff(self.offsets, out=degrees[:-1])
        return degrees

    @property
    def degrees(self) -> Tensor:
        """The number of edges in each row. In a plain graph, row v is node v."""
        return self.padded_degrees[:-1]

    @cached_property
    def node_degrees(self) -> Tensor:
        """The number of edges into each node, of all types together."""
        if self.types is None:
            return self.degrees
        return table(self.device, np.int64, self.num_nodes).index_add_(0, self._targets(), self.degrees)

    def _targets(self) -> Tensor:
        """The node that each row belongs to."""
        nodes = [self.layout.nodes[ends(edge_type)[1]] for edge_type in self.layout.edge_types]
        return torch.cat([torch.arange(own.start, own.stop, device=self.device) for own in (range(0), *nodes)])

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
        targets = self._targets().repeat_interleave(self.degrees, output_size=self.num_edges)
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

    def edge_ids(self, arms: Tensor) -> Tensor:
        """The caller's numbers for these positions of `indices`."""
        return arms if self.edge_order is None else self.edge_order[arms]

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, device='{self.device}')"


class _Partitioned(Graph):
    """It knows every node's degree, and the sources only of its `own` rows."""

    @property
    def indices(self) -> Tensor:
        raise ValueError("this reads all edges, and on a partitioned graph each rank holds only some rows")

    @cached_property
    def num_edges(self) -> int:
        return int(self.indptr[-1])

    def check_unchanged(self) -> None:
        self.own.check_unchanged()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a partitioned graph belongs to its process group, and cannot be pickled")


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


def _offsets_fit(indptr: Tensor, indices: Tensor, degrees: Tensor, max_degree: int) -> bool:
    """Whether a folder's rows lie within its edges, as the kernels trust."""
    offsets, counts = indptr.numpy(), degrees.numpy()
    if not (
        offsets.dtype == counts.dtype == np.int64
        and indices.dtype in (torch.int32, torch.int64)
        and offsets.shape == counts.shape == (max(offsets.size, 1),)
        and (offsets[0], counts[-1], (offsets[-1],)) == (0, 0, indices.shape)
    ):
        return False
    starts, stops, counts = offsets[:-1], offsets[1:], counts[:-1]
    return all(
        np.array_equal(stops[run] - starts[run], own := counts[run]) and 0 <= own.min() <= own.max() <= max_degree
        for run in runs_of(counts)
    )


def _reopened(folder: Path, fingerprint: Any) -> Graph:
    if (graph := Graph.open(folder)).fingerprint != fingerprint:
        raise ValueError(f"{folder} holds another graph than when this was pickled; restore the folder")
    return graph
