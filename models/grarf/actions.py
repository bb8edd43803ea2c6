"""What a batch of fields may do next. A field is a row of node ids, its centre first, padded with -1."""

from typing import NamedTuple

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import offsets
from thanos_gnn.sampler import Graph, UniformSampler
from thanos_gnn.sampler.rows import spans

MAX_CANDIDATES = 300


class Options(NamedTuple):
    """A list of nodes for each field. A choice from an empty list is -1."""

    rowptr: Tensor
    rows: Tensor
    nodes: Tensor

    def where(self, keep: Tensor) -> "Options":
        at = keep.nonzero().squeeze(1)
        return Options(
            torch.searchsorted(at, self.rowptr), self.rows.index_select(0, at), self.nodes.index_select(0, at)
        )

    def highest(self, values: Tensor) -> Tensor:
        """Each list's highest value, or 0 if it is empty."""
        empty = values.new_zeros(len(self.rowptr) - 1)
        return empty.scatter_reduce_(0, self.rows, values, "amax", include_self=False)

    def best(self, values: Tensor) -> Tensor:
        """The first node of highest value."""
        leaders = self.where(values == self.highest(values).index_select(0, self.rows))
        return leaders.at(torch.zeros_like(leaders.rowptr[1:]))

    def at(self, shares: Tensor) -> Tensor:
        """The node that lies a share in [0, 1) of the way along each list."""
        counts = self.rowptr.diff()
        if not len(self.nodes):
            return torch.full_like(counts, -1)
        places = self.rowptr[:-1] + (shares * counts).long()
        return self.nodes.take(places.clamp_(max=len(self.nodes) - 1)).masked_fill_(counts == 0, -1)


class Actions:
    """`seed` draws `MAX_CANDIDATES` neighbours of every hub, uniformly, and its others are never looked at."""

    def __init__(self, graph: Graph, seed: int, backend: str = "auto") -> None:
        self.graph = graph
        self.hubs = (graph.degrees > MAX_CANDIDATES).nonzero().squeeze(1)
        sampler = UniformSampler(graph, [MAX_CANDIDATES], backend=backend, seed=seed)
        self.hub_arms = sampler.sample(self.hubs).arms.view(-1, MAX_CANDIDATES)

    def members(self, fields: Tensor) -> Options:
        """Stage one: the members that have a neighbour outside their field."""
        degrees = self.graph.padded_degrees.take(fields)
        has_way_out = degrees > fields.shape[1]
        rows, places = ((degrees > 0) & ~has_way_out).nonzero().unbind(1)
        has_way_out[rows, places] = self.candidates(fields[rows], fields[rows, places]).rowptr.diff() > 0
        rows, places = has_way_out.nonzero().T.contiguous()
        return Options(offsets(has_way_out.sum(1)), rows, fields[rows, places])

    def candidates(self, fields: Tensor, members: Tensor) -> Options:
        """Stage two: the neighbours of one member of each field that lie outside that field."""
        degrees = self.graph.padded_degrees.take(members)
        counts = degrees.clamp(max=MAX_CANDIDATES)
        arms, rowptr = spans(self.graph.offsets.take(members), counts)
        if len(self.hubs):
            at = (degrees > MAX_CANDIDATES).nonzero().squeeze(1)
            slots = rowptr[at, None] + torch.arange(MAX_CANDIDATES, device=at.device)
            arms.put_(slots, self.hub_arms.index_select(0, torch.searchsorted(self.hubs, members[at])))
        rows, nodes = torch.repeat_interleave(counts), self.graph.indices.index_select(0, arms)
        inside = torch.zeros_like(nodes, dtype=torch.bool)
        for column in fields.T.to(nodes.dtype).contiguous():  # several times faster than reducing a short axis
            inside |= column.index_select(0, rows) == nodes
        return Options(rowptr, rows, nodes.long()).where(~inside)
