"""`data` cut down to a `Subgraph`: the batch that PyG's loaders would make of it."""

import copy
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.utils import filter_custom_hetero_store, filter_custom_store, index_select

from thanos_gnn.kernels.backend import Backend, Workspace
from thanos_gnn.sampler.features import Features
from thanos_gnn.sampler.pyg.origin import Origin
from thanos_gnn.sampler.pyg.sparse import csr_rows, with_adj_t
from thanos_gnn.sampler.pyg.stores import is_remote, stores_of
from thanos_gnn.sampler.pyg.subgraph import Subgraph

Fields = dict[Any, dict[str, Any]]
"""For each type, attributes by name. A value of None removes one."""

Reader = Callable[[Tensor], Any]


def cut(
    data: Any,
    subs: list[Subgraph],
    label: Callable[[Any], Fields],
    custom_cls: Any,
    ops: Backend,
    workspace: Workspace,
) -> Iterator[Any]:
    """Each attribute stays on the device where it was. `label` gives the fields that a sampler's metadata holds.

    Node and edge attributes are read when a batch's turn comes. All else is done for the batches together, so that its
    Python runs before the features have pushed it out of the cache.
    """
    if is_remote(data):
        return (_from_remote(data, sub, label, custom_cls, workspace) for sub in subs)
    waiting: deque[tuple[Any, Subgraph]] = deque()
    for sub in subs:
        out = copy.copy(data)
        own = _set_own_fields(out, sub, label, workspace)
        waiting.append((out, sub))
    node_stores, edge_stores = stores_of(data)

    def reader(key: Any, store: Any, name: str) -> Reader:
        memory = workspace.setdefault(("attribute", key, name), {})  # or the types would take each other's buffers
        return _reader(store[name], data.__cat_dim__(name, store[name], store), ops, memory)

    def readers(stores: dict[Any, Any], kind: str, present: dict[Any, Any]) -> list[tuple[Any, dict[str, Reader]]]:
        names = {
            key: [name for name in store if name not in own[key] and _is(kind, store, name)]
            for key, store in stores.items()
            if key in present
        }
        return [(key, {name: reader(key, stores[key], name) for name in each}) for key, each in names.items() if each]

    of_nodes = readers(node_stores, "is_node_attr", sub.nodes)
    of_edges = readers(edge_stores, "is_edge_attr", sub.edges)

    def filled(out: Any, sub: Subgraph) -> Any:
        for key, each in of_nodes:
            ids = sub.nodes[key].ids
            _assign(out, key, {name: read(ids) for name, read in each.items()})
        for key, each in of_edges:
            edge_ids = sub.edges[key].ids
            _assign(out, key, {name: None if edge_ids is None else read(edge_ids) for name, read in each.items()})
        return out

    return (filled(*waiting.popleft()) for _ in range(len(waiting)))  # a batch's memory goes when its user drops it


def _is(kind: str, store: Any, name: str) -> bool:
    return kind == "is_node_attr" if isinstance(store[name], Features) else getattr(store, kind)(name)


def _from_remote(
    data: Any, sub: Subgraph, label: Callable[[Any], Fields], custom_cls: Any, workspace: Workspace
) -> Any:
    found, read = sub.as_output(), filter_custom_store if None in sub.nodes else filter_custom_hetero_store
    out = read(*data, found.node, found.row, found.col, found.edge, custom_cls)
    _set_own_fields(out, sub, label, workspace)
    return out


def _set_own_fields(out: Any, sub: Subgraph, label: Callable[[Any], Fields], workspace: Workspace) -> Fields:
    """All that is not read from `data`, in PyG's order. An `adj_t` also puts the edges of `sub` in its own order."""
    fields: Fields = {key: {} for key in (*sub.nodes, *sub.edges)}
    for key, nodes in sub.nodes.items():
        held, own = _store(out, key)._mapping, fields[key]
        if "num_nodes" in held:
            own["num_nodes"] = nodes.ids.shape[0]
        if "n_id" not in held:
            own["n_id"] = nodes.ids
    for key, edges in sub.edges.items():
        held, own = _store(out, key)._mapping, fields[key]
        if "adj_t" in held:
            own["adj_t"], edges = with_adj_t(_store(out, key), sub, key, workspace)
            sub.edges[key] = edges
        if "edge_index" in held:
            own["edge_index"] = edges.edge_index.to(held["edge_index"].device)
        if "e_id" not in held:
            own["e_id"] = edges.ids
    for key, nodes in sub.nodes.items():
        if nodes.groups is not None:
            fields[key]["batch"] = nodes.groups
        fields[key]["num_sampled_nodes"] = nodes.counts
    for key, edges in sub.edges.items():
        fields[key]["num_sampled_edges"] = edges.counts
    for key, own in label(sub.metadata).items():
        fields.setdefault(key, {}).update(own)
    for key, edges in sub.edges.items():
        fields[key].update(edge_prob=edges.probs, edge_scale=edges.scale)
    for key, own in fields.items():
        _assign(out, key, own)
    out._origin = Origin.of(sub)
    return fields


def _store(out: Data | HeteroData, key: Any) -> Any:
    if key is None:
        return out._store
    return out.get_node_store(key) if isinstance(key, str) else out.get_edge_store(*key)


def _assign(out: Any, key: Any, values: dict[str, Any]) -> None:
    if key is None and type(out) is not Data:  # a subclass may have setters
        for name, value in values.items():
            out[name] = value
        return
    held = _store(out, key)._mapping  # the store's own setters would cost as much as drawing a small batch
    for name, value in values.items():
        if value is not None:
            held[name] = value
        elif name in held:
            del held[name]


def _reader(values: Any, dim: int, ops: Backend, workspace: Workspace) -> Reader:
    if isinstance(values, Features):
        return values.read
    if type(values) is Tensor and dim == 0 and values.layout == torch.strided:
        device = values.device
        return lambda ids: ops.gather(values, ids, workspace) if ids.device == device else _take(values, ids)
    if isinstance(values, Tensor) and dim == 0 and values.layout in (torch.sparse_csr, torch.sparse_csc):
        return partial(csr_rows, values.to_sparse_csr())
    return partial(_take, values, dim=dim)


def _take(values: Any, ids: Tensor, dim: int = 0) -> Any:
    return index_select(values, ids.to(getattr(values, "device", "cpu")), dim)
