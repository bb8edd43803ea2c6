"""`data` cut down to a `Subgraph`: the batch that PyG's loaders would make of it."""

import copy
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.utils import filter_custom_hetero_store, filter_custom_store, index_select

from thanos_gnn.kernels.backend import Backend
from thanos_gnn.kernels.types import Workspace
from thanos_gnn.sampler.features import Features
from thanos_gnn.sampler.memory import alone, joined, parts_of
from thanos_gnn.sampler.pyg.origin import Origin, set_origin
from thanos_gnn.sampler.pyg.sparse import csr_rows, with_adj_t
from thanos_gnn.sampler.pyg.stores import is_remote, stores_of
from thanos_gnn.sampler.pyg.subgraph import Subgraph

Fields = dict[Any, dict[str, Any]]
"""For each type, attributes by name. A value of None removes one."""

Reader = Callable[[Tensor], Any]

READ_AHEAD_ON_CPU, READ_AHEAD_ON_GPU = 2**20, 2**26
"""The most bytes of one attribute that are read for a whole group: what stays in a core's cache; and on a GPU, where
it saves launches, what a batch that is kept may hold on to."""

_LABELS = torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64


def cut(
    data: Any,
    subs: list[Subgraph],
    label: Callable[[Any], Fields],
    custom_cls: Any,
    ops: Backend,
    workspace: Workspace,
) -> Iterator[Any]:
    """Each attribute stays on the device where it was. `label` gives the fields that a sampler's metadata holds.

    Features and large attributes are read when a batch's turn comes. All else is done for the batches together, so
    that its Python runs before the features have pushed it out of the cache.
    """
    if is_remote(data):
        return (_from_remote(data, sub, label, custom_cls, workspace) for sub in subs)
    outs = [copy.copy(data) for _ in subs]
    for out, sub in zip(outs, subs, strict=True):
        own = _set_own_fields(out, sub, label, workspace)
    attributes = list(_attributes(data, sub, own, ops, workspace))
    if len(subs) > 1:
        for attribute in attributes:
            attribute.read_ahead(outs, subs)
    return _in_turn(deque(zip(outs, subs, strict=True)), attributes)


def _in_turn(waiting: deque[tuple[Any, Subgraph]], attributes: list["Attribute"]) -> Iterator[Any]:
    while waiting:  # a batch's memory goes when its user drops it
        for attribute in attributes:
            attribute.bring_up_to_date(*waiting[0])
        yield waiting.popleft()[0]


@dataclass
class Attribute:
    """One of `data`'s, with a value for each node or edge of the type `key`."""

    key: Any
    name: str
    of_nodes: bool
    values: Any
    dim: int
    read: Reader
    version: int | None = None
    """That of `values` when it was read ahead, if it was."""

    def read_ahead(self, outs: list[Any], subs: list[Subgraph]) -> None:
        """For all batches at once, if these are a few labels or the like, and a later change to them would show.

        Floats may be a table in training, which a fused optimiser changes with no sign.
        """
        values, ids = self.values, list(map(self._ids, subs))
        tracked = _has_dense_rows(values, self.dim) and values.dtype in _LABELS and not values.is_inference()
        if not tracked or any(part is None for part in ids):
            return
        sizes, most = [part.shape[0] for part in ids], READ_AHEAD_ON_CPU if ids[0].is_cpu else READ_AHEAD_ON_GPU
        if sum(sizes) * values.nbytes <= most * values.shape[0]:
            for out, rows in zip(outs, parts_of(self.read(joined(ids)), sizes), strict=True):
                _assign(out, self.key, {self.name: rows})
            self.version = values._version

    def bring_up_to_date(self, out: Any, sub: Subgraph) -> None:
        if self.version is None or self.version != self.values._version:
            ids = self._ids(sub)
            _assign(out, self.key, {self.name: None if ids is None else self.read(ids)})

    def _ids(self, sub: Subgraph) -> Any:
        return (sub.nodes if self.of_nodes else sub.edges)[self.key].ids


def _attributes(data: Any, sub: Subgraph, own: Fields, ops: Backend, workspace: Workspace) -> Iterator[Attribute]:
    """Those of the types in `sub`, except for its `own` fields."""
    for of_nodes, stores in zip((True, False), stores_of(data), strict=True):
        present = sub.nodes if of_nodes else sub.edges
        for key, store in stores.items():
            for name, values in store._mapping.items() if key in present else ():
                if name not in own[key] and _belongs(store, name, of_nodes):
                    memory = workspace.setdefault(("attribute", key, name), {})  # or they would take each other's
                    dim = data.__cat_dim__(name, values, store)
                    yield Attribute(key, name, of_nodes, values, dim, _reader(values, dim, ops, memory))


def _belongs(store: Any, name: str, to_nodes: bool) -> bool:
    if isinstance(store[name], Features):
        return to_nodes
    return store.is_node_attr(name) if to_nodes else store.is_edge_attr(name)


class Parts(dict[str, Any]):
    """The values in a batch's store. Some are parts of their group's tensors, which a saved batch must not hold."""

    def __copy__(self) -> "Parts":
        return Parts(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """As the one mapping with a name that `torch.load` always allows."""
        return OrderedDict, (), None, None, ((name, alone(value)) for name, value in self.items())


# `batch.to_dict()` gives one, and torch's `tree_map` goes by exact types.
register_pytree_node(
    Parts, lambda parts: ([*parts.values()], [*parts]), lambda values, names: Parts(zip(names, values, strict=True))
)


def _from_remote(
    data: Any, sub: Subgraph, label: Callable[[Any], Fields], custom_cls: Any, workspace: Workspace
) -> Any:
    """A store is asked with ids on the host, as PyG's loaders ask it, wherever its own tensors are."""
    found, read = sub.as_output(), filter_custom_store if None in sub.nodes else filter_custom_hetero_store
    ids = {key: own.ids.cpu() for key, own in sub.nodes.items()}
    out = read(*data, ids.get(None, ids), found.row, found.col, found.edge, custom_cls)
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
        if edges.original is not None:
            _store(out, key)._orig_edge_index = edges.original
    for key, own in label(sub.metadata).items():
        fields.setdefault(key, {}).update(own)
    for key, edges in sub.edges.items():
        fields[key].update(edge_prob=edges.probs, edge_scale=edges.scale)
    for key, own in fields.items():
        _assign(out, key, own)
    for store in out.stores:
        vars(store)["_mapping"] = Parts(store._mapping)
    set_origin(out, Origin.of(sub))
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
    if _has_dense_rows(values, dim):
        device = values.device
        return lambda ids: ops.gather(values, ids, workspace) if ids.device == device else _take(values, ids)
    if isinstance(values, Tensor) and dim == 0 and values.layout in (torch.sparse_csr, torch.sparse_csc):
        return partial(csr_rows, values.to_sparse_csr())
    return partial(_take, values, dim=dim)


def _has_dense_rows(values: Any, dim: int) -> bool:
    return type(values) is Tensor and dim == 0 and values.layout == torch.strided


def _take(values: Any, ids: Tensor, dim: int = 0) -> Any:
    return index_select(values, ids.to(getattr(values, "device", "cpu")), dim)
