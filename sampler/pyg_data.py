"""Between PyG's `Data` and ours: the `Graph` of a `Data`, and the `Data` of a `Batch`."""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.loader.utils import index_select

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import Workspace, get_backend
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.graph import Graph, offsets_from

_NOT_READ = frozenset(
    (
        "num_nodes",
        "edge_index",
        "adj_t",
        "batch",
        "edge_prob",
        "edge_scale",
        "input_id",
        "batch_size",
        "num_sampled_nodes",
        "num_sampled_edges",
    )
)
"""What a batch sets for itself or drops, even where `data` has an attribute of that name."""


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


class Own(NamedTuple):
    """The copies that a `Data` gets, so that a change in place cannot reach what the policy learns from."""

    n_id: Tensor
    edge_index: Tensor
    e_id: Tensor
    edge_prob: Tensor
    edge_scale: Tensor
    input_id: Tensor


def subgraphs(
    data: Data, batches: list[Batch], input_ids: Sequence[Tensor], workspace: Workspace
) -> Iterator[tuple[Data, Origin]]:
    """`data` cut down to each batch, with each attribute on the device where it was.

    Node and edge attributes are read when a batch's turn comes. All else is done for the batches together: it takes
    one launch, and its Python runs before the features have pushed it out of the cache.
    """
    ops, device = get_backend(batches[0].backend, batches[0].device), batches[0].device
    parts = [
        Own(b.nodes, b.edge_index, b.edge_ids, b.probs, b.scale, ids) for b, ids in zip(batches, input_ids, strict=True)
    ]
    copies = iter(ops.copies([tensor for own in parts for tensor in own], workspace))
    waiting = deque(_skeleton(data, batch, Own._make(islice(copies, len(Own._fields)))) for batch in batches)
    del batches, parts, copies  # so that a batch's memory goes when its user drops it

    def reader(values: Any, dim: int) -> Callable[[Tensor], Any]:
        if type(values) is Tensor and dim == 0 and values.layout == torch.strided and values.device == device:
            return partial(ops.gather, values, workspace=workspace)
        return partial(_take, values, dim=dim)

    readers = [
        (key, by_node, reader(value, data.__cat_dim__(key, value)))
        for key, value in data.items()
        if key not in _NOT_READ and ((by_node := data.is_node_attr(key)) or data.is_edge_attr(key))
    ]

    def filled(out: Data, origin: Origin, nodes: Tensor, edge_ids: Tensor) -> tuple[Data, Origin]:
        _assign(out, {key: read(nodes if by_node else edge_ids) for key, by_node, read in readers})
        return out, origin

    return (filled(*waiting.popleft()) for _ in range(len(waiting)))


def _assign(out: Data, values: dict[str, Any]) -> None:
    if type(out) is Data:  # its setters would cost as much as drawing a small batch
        out._store._mapping.update(values)
    else:
        for key, value in values.items():
            out[key] = value


def _skeleton(data: Data, batch: Batch, own: Own) -> tuple[Data, Origin, Tensor, Tensor]:
    """A `Data` whose node and edge attributes are still to be cut down, and the ids to do that with."""
    nodes, edge_index, edge_ids, probs, scale, input_id = own
    size, order = nodes.shape[0], None
    out = copy.copy(data)
    whole, values = out._store._mapping, {}
    if "adj_t" in whole:  # its rows must be sorted, and every edge attribute follows them
        order = (edge_index[1] * size + edge_index[0]).argsort(stable=True)
        edge_index, edge_ids, probs, scale = (part[..., order] for part in (edge_index, edge_ids, probs, scale))
        values["adj_t"] = _adj_t(whole["adj_t"], edge_index, edge_ids, size)
    if "edge_index" in whole:
        values["edge_index"] = edge_index.to(whole["edge_index"].device)
    if "num_nodes" in whole:
        values["num_nodes"] = size
    whole.pop("batch", None)  # PyG keeps this name for disjoint sampling
    values.update(
        n_id=whole.get("n_id", nodes),
        e_id=whole.get("e_id", edge_ids),
        edge_prob=probs,
        edge_scale=scale,
        num_sampled_nodes=list(batch.num_sampled_nodes),
        num_sampled_edges=list(batch.num_sampled_edges),
        input_id=input_id,
        batch_size=input_id.shape[0],
    )
    _assign(out, values)
    out._origin = origin = Origin(batch, order)
    return out, origin, nodes, edge_ids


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
