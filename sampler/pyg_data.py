"""Between PyG's `Data` and ours: the `Graph` of a `Data`, and the `Data` of a `Batch`."""

import copy
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.loader.utils import index_select

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.graph import Graph, offsets_from


@dataclass
class Origin:
    """The `Batch` that a `Data` was drawn as. Edge i of the `Data` is edge `order[i]` of it, or i without `order`."""

    batch: Batch
    order: Tensor | None

    def as_drawn(self, name: str, values: Tensor) -> Tensor:
        """One value an edge, from the order of the `Data` to that of the `Batch`."""
        if self.order is None:
            return values
        values = checks.vector(name, values, len(self.order), self.order.device)
        return torch.empty_like(values).index_copy_(0, self.order, values)

    def __getstate__(self) -> dict[str, Any]:
        """A pickled batch names its graph and does not hold it."""
        graph: Any = SimpleNamespace(fingerprint=self.batch.graph.fingerprint)
        return {"batch": replace(self.batch, graph=graph), "order": self.order}


def graph_of(data: Data) -> Graph:
    """From `adj_t` if there is one, as in PyG, and otherwise from `edge_index`."""
    if "adj_t" in data:
        return Graph.from_sparse(data.adj_t)
    return Graph.from_edge_index(_edge_index(data), data.num_nodes)


def is_graph_of(data: Data, graph: Graph) -> bool:
    """Whether both have the same edges in the same order, which edge attributes depend on."""
    edges = graph_of(data).edge_index() if "adj_t" in data else _edge_index(data)
    return graph.num_nodes == data.num_nodes and torch.equal(graph.edge_index(), edges.to(graph.device, torch.int64))


def _edge_index(data: Data) -> Tensor:
    if "edge_index" in data:
        return data.edge_index.as_tensor() if isinstance(data.edge_index, EdgeIndex) else data.edge_index
    if "adj" in data:
        raise ValueError("data.adj is not supported: give its transpose as data.adj_t, or data.edge_index")
    return torch.empty(2, 0, dtype=torch.int64)


def subgraph(data: Data, batch: Batch) -> tuple[Data, Origin]:
    """`data` cut down to `batch`, each attribute on the device where it was."""
    edges = [batch.edge_index, batch.edge_ids, batch.probs, batch.scale]
    order = None
    if "adj_t" in data:  # its rows must be sorted, and every edge attribute follows them
        order = (batch.edge_index[1] * len(batch.nodes) + batch.edge_index[0]).argsort(stable=True)
    # Copies either way, so that a change in place cannot reach what the policy learns from.
    edge_index, edge_ids, probs, scale = (part.clone() if order is None else part[..., order] for part in edges)

    out = copy.copy(data)
    for key, value in data.items():
        if key == "num_nodes":
            out.num_nodes = len(batch.nodes)
        elif key == "edge_index":
            out.edge_index = edge_index.to(value.device)
        elif key == "adj_t":
            out.adj_t = _adj_t(value, edge_index, edge_ids, len(batch.nodes))
        elif data.is_node_attr(key):
            out[key] = _take(value, batch.nodes, data.__cat_dim__(key, value))
        elif data.is_edge_attr(key):
            out[key] = _take(value, edge_ids, data.__cat_dim__(key, value))
    if "n_id" not in data:
        out.n_id = batch.nodes
    if "e_id" not in data:
        out.e_id = edge_ids
    out.edge_prob, out.edge_scale = probs, scale
    out.num_sampled_nodes, out.num_sampled_edges = list(batch.num_sampled_nodes), list(batch.num_sampled_edges)
    del out["batch"]  # PyG keeps this name for disjoint sampling
    return out, Origin(batch, order)


def _take(values: Any, ids: Tensor, dim: int = 0) -> Any:
    return index_select(values, ids.to(getattr(values, "device", "cpu")), dim)


def _adj_t(whole: Any, edge_index: Tensor, edge_ids: Tensor, size: int) -> Any:
    """A matrix of the kind of `whole` with one stored value an edge, repeated edges too. CSC gives CSR."""
    if not isinstance(whole, Tensor):
        sources, targets = edge_index.to(whole.device())
        values = _take(whole.storage.value(), edge_ids) if whole.has_value() else None
        return type(whole)(targets, col=sources, value=values, sparse_sizes=(size, size), is_sorted=True)
    edge_index = edge_index.to(whole.device)
    if whole.layout == torch.sparse_coo:
        values = _take(whole._values(), edge_ids)
        return torch.sparse_coo_tensor(
            edge_index.flip(0), values, (size, size), check_invariants=False, is_coalesced=whole.is_coalesced()
        )
    rowptr = offsets_from(torch.bincount(edge_index[1], minlength=size))
    values = _take(whole.values(), edge_ids)
    return torch.sparse_csr_tensor(rowptr, edge_index[0], values, (size, size), check_invariants=False)
