"""Rows in compressed sparse column form: each lists the sources of the edges into one node."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import offsets
from thanos_gnn.sampler.checksums import crc32
from thanos_gnn.sampler.memory import outside_inference_mode, table
from thanos_gnn.sampler.types import Types, bounds

BY_ARM = ("indices", "edge_order", "times")
"""The fields that have a value for each edge."""
OPTIONAL = ("edge_order", "times", "node_times")


class Run(NamedTuple):
    """Consecutive rows."""

    rows: slice
    arms: slice
    rowptr: Tensor
    """From 0."""


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """What a store holds. Nothing here is checked: a `Graph` is rows that can be trusted.

    An *arm* is a position in `indices`. The arrays `BY_ARM` may lie on the host while the rest is on `device`.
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

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the cached properties, of which `device` would be wrong after `torch.load`'s `map_location`."""
        return Rows, tuple(getattr(self, field.name) for field in fields(self))

    def knowing(self, **values: Any) -> Self:
        """Take these as the values of cached properties, so that nothing is read to find them."""
        vars(self).update(values)
        return self

    @outside_inference_mode()
    def moved(self, device: torch.device | str, staying: Collection[str] = ()) -> Self:
        """On `device`, but for the fields that are `staying`."""
        names = {"indptr", "node_times", *BY_ARM}.difference(staying)
        tensors = {name: values.to(device) for name in names if (values := getattr(self, name)) is not None}
        known = {name: vars(self)[name] for name in ("max_degree", "fingerprint") if name in vars(self)}
        return replace(self, **tensors).knowing(padded_degrees=self.padded_degrees.to(device), **known)

    @cached_property
    def device(self) -> torch.device:
        return self.indptr.device

    @cached_property
    def layout(self) -> Types:
        """`types`, or for a plain graph the one type None."""
        return self.types or Types({None: self.num_rows}, (None,))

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
    def edges_by_type(self) -> dict[Any, range]:
        starts = self.offsets[bounds(self.layout.rows)].tolist()
        return dict(zip(self.layout.edge_types, map(range, starts, starts[1:]), strict=True))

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
    def max_degree(self) -> int:
        return int(self.padded_degrees.max())

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same rows, whatever their device or integer type."""
        checksum = crc32(chunk.long() for chunk in (*self.indptr.split(2**20), *self.indices.split(2**20)))
        return f"{self.num_nodes} nodes, {self.num_edges} edges, checksum {checksum:08x}"

    def to_edge_order(self, values: Tensor) -> Tensor:
        """One value an edge, from the order of `indices` to the caller's."""
        if self.edge_order is None:
            return values
        return torch.empty_like(values).index_copy_(0, self.edge_order.to(values.device), values)

    def to_row_order(self, values: Tensor) -> Tensor:
        """One value an edge, from the caller's order to that of `indices`."""
        return values if self.edge_order is None else values[self.edge_order]

    def arms_of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The positions in `indices` of all edges into `rows`, and each row's offset among those."""
        return spans(self.offsets[rows], self.degrees[rows])

    def runs(self, budget: int) -> Iterator[Run]:
        """All rows in order, in at least one run. Each has at most `budget` edges and rows beyond its last row."""
        first = 0
        while True:
            near = self.offsets[first : first + budget + 1]
            near = near[: int(torch.searchsorted(near, near[0] + budget)) + 1]
            work = near + torch.arange(len(near), device=near.device)
            rowptr = near[: int(torch.searchsorted(work, work[0] + budget)) + 1]
            rows, arms = slice(first, first + len(rowptr) - 1), slice(int(rowptr[0]), int(rowptr[-1]))
            yield Run(rows, arms, rowptr - arms.start)
            if (first := rows.stop) == self.num_rows:
                return

    def sources_of(self, arms: Tensor) -> Tensor:
        """The int64 sources at these positions of `indices`."""
        return _at(self.indices, arms).long()

    def times_of(self, arms: Tensor) -> Tensor:
        """The times at these positions of `indices`, of a graph that has times."""
        assert self.times is not None
        return _at(self.times, arms)

    def edge_ids(self, arms: Tensor) -> Tensor:
        """The caller's numbers for these positions of `indices`."""
        return arms if self.edge_order is None else _at(self.edge_order, arms)


def _at(values: Tensor, arms: Tensor) -> Tensor:
    return values[arms.to(values.device)].to(arms.device)


def spans(starts: Tensor, counts: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """The ranges [start, start + count) end to end, and the offset of each among them. Their `total` spares a wait."""
    rowptr = offsets(counts)
    shifts = torch.repeat_interleave(starts - rowptr[:-1], counts, output_size=total)
    return shifts.add_(torch.arange(len(shifts), device=shifts.device)), rowptr
