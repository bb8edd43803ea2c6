"""Reading the rows of `data`'s attributes for a group of batches. Each attribute stays on the device where it was."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.loader.utils import index_select

from thanos_gnn.kernels.types import Workspace
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.memory import joined, parts_of
from thanos_gnn.sampler.pyg.sparse import csr_rows
from thanos_gnn.sampler.pyg.stores import stores_of
from thanos_gnn.sampler.pyg.subgraph import Fields, Subgraph
from thanos_gnn.sampler.store.features import Features

READ_AHEAD_ON_CPU, READ_AHEAD_ON_GPU = 2**20, 2**26
"""The most bytes of one attribute that are read for a whole group: what stays in a core's cache; and on a GPU, where
it saves launches, what a batch that is kept may hold on to."""

_LABELS = torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64


class Attribute(NamedTuple):
    """One of `data`'s, with a value for each node or edge of the type `key`."""

    key: Any
    name: str
    rows: Iterator[Any]
    """Each batch's, as they are when its turn comes."""


def attributes(data: Any, subs: list[Subgraph], skipped: Fields, backend: str, workspace: Workspace) -> list[Attribute]:
    """Those of the types in `subs`. A tensor's table is kept for the next group, which reuses its memory."""
    earlier, tables = workspace.pop("tables", {}), workspace.setdefault("tables", {})
    found = []
    for key, name, values, dim, ids in _to_read(data, subs, skipped):
        rows: Iterable[Any]
        if ids[0] is None:  # a transform dropped them, or PyG's `to_bidirectional` did for every batch
            rows = [None] * len(ids)
        elif isinstance(values, Features):
            rows = values.read_many(ids)
        elif type(values) is Tensor and values.layout == torch.strided and dim == 0:
            table = earlier.get((key, name))
            if table is None or table.x is not values or table.device != values.device:
                table = Features(values, values.device, backend=backend if values.device == ids[0].device else "torch")
            tables[key, name] = table
            rows = _read_ahead(table, ids) if _are_few_labels(values, ids) else map(table.read, ids)
        else:
            rows = _other_rows(values, dim, ids)
        found.append(Attribute(key, name, iter(rows)))
    return found


def _to_read(data: Any, subs: list[Subgraph], skipped: Fields) -> Iterator[tuple[Any, str, Any, int, list[Any]]]:
    """Each one's type, name and values, the dimension that counts its nodes or edges, and each batch's ids of those."""
    node_stores, edge_stores = stores_of(data)
    kinds: list[Any] = [
        (node_stores, [sub.nodes for sub in subs], _is_of_nodes),
        (edge_stores, [sub.edges for sub in subs], _is_of_edges),
    ]
    for stores, parts, belongs in kinds:
        for key in filter(parts[0].__contains__, stores):
            store, ids = stores[key], [part[key].ids for part in parts]
            for name, values in store._mapping.items():
                if name not in skipped[key] and belongs(store, name):
                    yield key, name, values, data.__cat_dim__(name, values, store), ids


def _is_of_nodes(store: Any, name: str) -> bool:
    if not isinstance(values := store[name], Features):
        return store.is_node_attr(name)
    if values.graph is not None and len(values.graph.layout.nodes) > 1 and values.node_type != store._key:
        raise ValueError(f"the {name} of {store._key!r} must be Features of that node_type; got {values.node_type!r}")
    return store._key is not None or not _is_of_edges(store, name)


def _is_of_edges(store: Any, name: str) -> bool:
    """PyG can count neither a `Graph`'s edges nor the rows of `Features`. As there, a name decides only a tie."""
    values, graph = store[name], store._mapping.get("edge_index")
    count = len(graph.edges_by_type[store._key]) if isinstance(graph, Graph) else None
    if isinstance(values, Features):
        if store._key is not None:
            return True
        fits = len(values) == (store.num_edges if count is None else count)
        return fits and ("edge" in name or len(values) != store.num_nodes)
    if count is None or not getattr(values, "ndim", 0):
        return store.is_edge_attr(name)
    dim = store._parent().__cat_dim__(name, values, store)
    return isinstance(dim, int) and values.shape[dim] == count and not store.is_node_attr(name)


def _are_few_labels(values: Tensor, ids: list[Tensor]) -> bool:
    """Or the like, to which a later change would show.

    Floats may be a table in training, which a fused optimiser changes with no sign.
    """
    if len(ids) == 1 or values.dtype not in _LABELS or values.is_inference():
        return False
    most = READ_AHEAD_ON_CPU if ids[0].is_cpu else READ_AHEAD_ON_GPU
    return sum(part.shape[0] for part in ids) * values.nbytes <= most * values.shape[0]


def _read_ahead(table: Features, ids: list[Tensor]) -> Iterator[Tensor]:
    """For all batches at once, and again for any that comes after a change."""
    values, version = table.x, table.x._version
    ahead = parts_of(table.read(joined(ids)), [part.shape[0] for part in ids])
    return (rows if values._version == version else table.read(part) for rows, part in zip(ahead, ids, strict=True))


def _other_rows(values: Any, dim: int, ids: list[Tensor]) -> Iterator[Any]:
    """Of a sparse matrix, an array or whatever else PyG can index."""
    if isinstance(values, Tensor) and dim == 0 and values.layout in (torch.sparse_csr, torch.sparse_csc):
        matrix = values.to_sparse_csr()
        return (csr_rows(matrix, part) for part in ids)
    return (index_select(values, part.to(getattr(values, "device", "cpu")), dim) for part in ids)
