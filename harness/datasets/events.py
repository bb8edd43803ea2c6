"""Edges in order of time, and what of them is known at a given time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.datasets.edges import pack
from thanos_gnn.kernels.torch_ops.expand import in_time
from thanos_gnn.sampler import Graph

ARRAYS = ("times", "x", "asked_at", "asked_of")


@dataclass(frozen=True, eq=False)
class Events:
    """Event i is two edges of `graph`: one into its source, with the time 2i, and one into its target, with 2i + 1.

    So a sampler's whole numbers order any times exactly, and an edge's time says which event it is and which way.
    """

    graph: Graph
    times: Tensor
    """float64 and ascending. Edges that came without times are in a random order."""
    x: Tensor
    """float32: each event's features."""
    asked_at: Tensor
    """Each example's time: a label's own, or when a link was first made."""
    asked_of: Tensor
    """Each label's node."""

    @property
    def arrays(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ARRAYS}

    def beside(self, graph: Graph) -> "Events":
        """On the device of this copy of their `graph`."""
        return replace(self, graph=graph, **{name: values.to(graph.device) for name, values in self.arrays.items()})

    def until(self, times: Tensor) -> Tensor:
        """The limits under which a sampler draws only the events strictly before `times`."""
        return 2 * torch.searchsorted(self.times, times.contiguous()) - 1

    def counts(self, nodes: Tensor, until: Tensor) -> Tensor:
        """Of each node's events within its limit."""
        starts, stops = in_time(self.graph.offsets, self.graph.times, self.graph.max_degree, nodes, until)
        return stops - starts

    def time_of(self, nodes: Tensor, places: Tensor | int) -> Tensor:
        """That of one of each node's events, counted from 0. It is infinite where the node has no such event."""
        assert self.graph.times is not None
        exists, times = (
            (places >= 0) & (places < self.graph.degrees[nodes]),
            self.times.new_full(nodes.shape, torch.inf),
        )
        times[exists] = self.times[self.graph.times[(self.graph.offsets[nodes] + places)[exists]] // 2]
        return times

    @cached_property
    def first_times(self) -> Tensor:
        """Up to this time, a node is *cold*: it has no earlier event."""
        return self.time_of(torch.arange(self.graph.num_nodes, device=self.graph.device), 0)

    @property
    def end(self) -> float:
        """A time just after the last event."""
        return float(np.nextafter(self.times[-1].item(), np.inf)) if len(self.times) else 0.0


def graph_of(edges: np.ndarray, num_nodes: int) -> Graph:
    """The graph of `Events` that have these [2, E] ends."""
    ends = np.ascontiguousarray(edges.T).ravel()
    times = pack(ends, np.arange(len(ends), dtype=np.uint32))
    times.sort()
    indptr = times.searchsorted(np.arange(num_nodes + 1) << 32)
    times &= 0xFFFFFFFF
    indices = ends[times ^ 1].astype(np.int32, copy=False)
    return Graph(torch.from_numpy(indptr), torch.from_numpy(indices), times=torch.from_numpy(times))
