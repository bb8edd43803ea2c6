"""Finding all the edges between given pairs of nodes."""

import torch
from torch import Tensor

from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.types import EdgeType, ends


def pair_keys(graph: Graph, key: EdgeType, sources: Tensor, targets: Tensor) -> Tensor:
    """A row and a source in one number. The ids are those within their types."""
    layout = graph.layout
    return (targets + layout.rows[key].start) * graph.num_nodes + sources + layout.nodes[ends(key)[0]].start


def runs_of(graph: Graph, pairs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The arms of the pairs' rows, by pair and then by time, and where each pair's begin and end among them."""
    pairs, places = pairs.unique(return_inverse=True)  # a search in order stays in the cache
    rows = (pairs // max(graph.num_nodes, 1)).unique_consecutive()
    arms, rowptr = graph.arms_of(rows)
    held, order = (rows * graph.num_nodes).repeat_interleave(rowptr.diff()).add_(graph.indices[arms]).sort(stable=True)
    starts, stops = (torch.searchsorted(held, pairs, side=side)[places] for side in ("left", "right"))
    return arms[order], starts, stops
