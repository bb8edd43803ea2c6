"""The neighbours' means of a feature matrix, which stay sparse if it is."""

import warnings

import torch
from torch import Tensor

from thanos_gnn.kernels.backend import Backend
from thanos_gnn.models.sparse import Rows, compact
from thanos_gnn.sampler import Graph


def neighbour_means(x: Rows, graph: Graph, ops: Backend) -> Rows:
    """Each node's mean over its neighbours' rows of `x`, which is 0 where it has none."""
    shares = graph.degrees.reciprocal().repeat_interleave(graph.degrees)
    if isinstance(x, Tensor):
        return ops.aggregate(x.unsqueeze(1).contiguous(), graph.offsets, graph.indices, shares.unsqueeze(1)).squeeze(1)
    rowptr, columns, values = x.entries()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        adjacency = _coo(graph.offsets, graph.indices, shares, len(x))
        return compact(torch.sparse.mm(adjacency, _coo(rowptr, columns, values, x.width)).coalesce(), ops)


def _coo(rowptr: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    places = torch.stack([torch.repeat_interleave(rowptr.diff()), columns])
    return torch.sparse_coo_tensor(places, values, (len(rowptr) - 1, width), check_invariants=False)
