"""The parts of sparse matrices that a batch gets: its `adj_t`, and rows of its features."""

from typing import Any

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import offsets
from thanos_gnn.kernels.types import Workspace
from thanos_gnn.sampler.edges import stored_edges
from thanos_gnn.sampler.pyg.stores import has_merged_edges
from thanos_gnn.sampler.pyg.subgraph import Edges, Subgraph
from thanos_gnn.sampler.rows import spans
from thanos_gnn.sampler.types import ends


def with_adj_t(store: Any, sub: Subgraph, key: Any, workspace: Workspace) -> tuple[Any, Edges]:
    """A matrix of the store's kind with one value an edge, repeated edges too, and the edges in the order of those.

    CSC gives CSR.
    """
    edges, whole, (columns, rows) = sub.edges[key], store.adj_t, (len(sub.nodes[end].ids) for end in ends(key))
    order = (edges.edge_index[1] * columns + edges.edge_index[0]).argsort(stable=True)
    ids, probs, scale = (part if part is None else part[order] for part in (edges.ids, edges.probs, edges.scale))
    drawn = order if edges.drawn is None else edges.drawn[order]
    edges = Edges(edges.edge_index[:, order], ids, probs, scale, drawn, edges.counts, edges.original)

    values = _values(store, key, workspace)
    device = whole.device if isinstance(whole, Tensor) else whole.device()
    values = None if values is None or ids is None else values[ids.to(device)]
    sources, targets = edges.edge_index.to(device)
    if not isinstance(whole, Tensor):
        return type(whole)(targets, col=sources, value=values, sparse_sizes=(rows, columns), is_sorted=True), edges
    values = torch.ones(len(sources), dtype=whole.dtype, device=device) if values is None else values
    shape = rows, columns, *values.shape[1:]
    if whole.layout == torch.sparse_coo:
        distinct = whole.is_coalesced() and not bool(((sources.diff() == 0) & (targets.diff() == 0)).any())
        index = torch.stack([targets, sources])
        return torch.sparse_coo_tensor(index, values, shape, check_invariants=False, is_coalesced=distinct), edges
    rowptr = offsets(torch.bincount(targets, minlength=rows))
    return torch.sparse_csr_tensor(rowptr, sources, values, shape, check_invariants=False), edges


def _values(store: Any, key: Any, workspace: Workspace) -> Tensor | None:
    """One an edge of the graph. Edges that `adj_t` has merged get equal shares of their entry."""
    whole = store.adj_t
    if not isinstance(whole, Tensor):
        values = whole.storage.value()
    else:
        values = whole._values() if whole.layout == torch.sparse_coo else whole.values()
    if values is None or not has_merged_edges(store):
        return values
    if workspace.get(("shares", key), (None,))[0] is not whole:
        stored, edge_index = stored_edges(whole).long(), store["edge_index"].to(values.device)
        size = int(stored[0].max()) + 1
        keys, order = (stored[1] * size + stored[0]).sort()
        entries = order[torch.searchsorted(keys, edge_index[1] * size + edge_index[0])]
        repeats = entries.bincount()[entries].view(-1, *[1] * (values.dim() - 1))
        workspace["shares", key] = whole, values[entries] / repeats
    return workspace["shares", key][1]


def csr_rows(matrix: Tensor, ids: Tensor) -> Tensor:
    """`index_select`, which torch lacks for this layout."""
    offsets, ids = matrix.crow_indices(), ids.to(matrix.device)
    at, rowptr = spans(offsets[ids].long(), (offsets[ids + 1] - offsets[ids]).long())
    parts = rowptr.to(offsets.dtype), matrix.col_indices()[at], matrix.values()[at]
    return torch.sparse_csr_tensor(*parts, (len(ids), *matrix.shape[1:]), check_invariants=False)
