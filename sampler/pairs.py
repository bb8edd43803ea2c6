"""Finding all the edges between given pairs of nodes."""

from typing import NamedTuple

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import offsets
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.types import EdgeType, ends

_ARMS_AT_ONCE = 2**22


class Runs(NamedTuple):
    """The edges of a pair are `arms[start:stop]`, in order of time. Equal pairs share their run."""

    arms: Tensor
    starts: Tensor
    stops: Tensor


def pair_keys(graph: Graph, edge_type: EdgeType, sources: Tensor, targets: Tensor) -> Tensor:
    """A row and a source in one number. The ids are those within their types."""
    first_row, first_source = graph.layout.rows[edge_type].start, graph.layout.nodes[ends(edge_type)[0]].start
    return (targets + first_row) * graph.num_nodes + sources + first_source


def edges_between(graph: Graph, pairs: Tensor) -> Runs:
    """For `pair_keys` of any shape. Their rows are read a block at a time, so the graph need not fit in memory."""
    pairs, places = pairs.unique(return_inverse=True)  # a search in order stays in the cache
    rows = (pairs // max(graph.num_nodes, 1)).unique_consecutive()
    _, block_sizes = (graph.degrees[rows].cumsum(0) // _ARMS_AT_ONCE).unique_consecutive(return_counts=True)
    counts, found = torch.zeros_like(pairs), [pairs[:0]]
    for block in rows.split(block_sizes.tolist()):
        arms, rowptr = graph.arms_of(block)
        keys = (block * graph.num_nodes).repeat_interleave(rowptr.diff()).add_(graph.sources_of(arms))
        nearest = torch.searchsorted(pairs, keys).clamp_(max=len(pairs) - 1)
        wanted = (pairs[nearest] == keys).nonzero().flatten()
        pair_of_arm, order = nearest[wanted].sort(stable=True)
        counts.index_add_(0, pair_of_arm, torch.ones_like(pair_of_arm))
        found.append(arms[wanted[order]])
    bounds = offsets(counts)
    return Runs(torch.cat(found), bounds[places], bounds[1:][places])


def among(keys: Tensor, ordered: Tensor) -> Tensor:
    """`torch.isin`, for a vector that is in ascending order."""
    if not len(ordered):
        return torch.zeros_like(keys, dtype=torch.bool)
    return ordered[torch.searchsorted(ordered, keys).clamp_(max=len(ordered) - 1)] == keys
