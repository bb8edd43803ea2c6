"""`data` cut down to a `Subgraph`: the batch that PyG's loaders would make of it."""

import copy
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils._pytree import register_pytree_node
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.utils import filter_custom_hetero_store, filter_custom_store

from thanos_gnn.kernels.types import Workspace
from thanos_gnn.sampler.memory import alone
from thanos_gnn.sampler.pyg.attributes import Attribute, attributes
from thanos_gnn.sampler.pyg.origin import Origin, set_origin
from thanos_gnn.sampler.pyg.sparse import with_adj_t
from thanos_gnn.sampler.pyg.stores import is_remote
from thanos_gnn.sampler.pyg.subgraph import Fields, Subgraph

Label = Callable[[Any], Fields]
"""Gives the fields that a sampler's metadata holds."""


def cut(
    data: Any, subs: list[Subgraph], label: Label, custom_cls: Any, backend: str, workspace: Workspace
) -> Iterator[Any]:
    """Features and large attributes are read when a batch's turn comes.

    All else is done for the batches together, so that its Python runs before the features push it out of the cache.
    """
    if is_remote(data):
        return (_from_remote(data, sub, label, custom_cls, workspace) for sub in subs)
    outs = deque(copy.copy(data) for _ in subs)
    for out, sub in zip(outs, subs, strict=True):
        drawn = _set_drawn_fields(out, sub, label, workspace)
    return _in_turn(outs, attributes(data, subs, drawn, backend, workspace))


def _in_turn(waiting: deque[Any], to_read: list[Attribute]) -> Iterator[Any]:
    while waiting:  # a batch's memory goes when its user drops it
        for key, name, rows in to_read:
            _assign(waiting[0], key, {name: next(rows)})
        yield waiting.popleft()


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


def _from_remote(data: Any, sub: Subgraph, label: Label, custom_cls: Any, workspace: Workspace) -> Any:
    """A store is asked with ids on the host, as PyG's loaders ask it, wherever its own tensors are."""
    found, read = sub.as_output(), filter_custom_store if None in sub.nodes else filter_custom_hetero_store
    ids = {key: nodes.ids.cpu() for key, nodes in sub.nodes.items()}
    out = read(*data, ids.get(None, ids), found.row, found.col, found.edge, custom_cls)
    _set_drawn_fields(out, sub, label, workspace)
    return out


def _set_drawn_fields(out: Any, sub: Subgraph, label: Label, workspace: Workspace) -> Fields:
    """All that is not read from `data`, in PyG's order. An `adj_t` also puts the edges of `sub` in its own order."""
    fields: Fields = {key: {} for key in (*sub.nodes, *sub.edges)}
    for key, nodes in sub.nodes.items():
        held = _store(out, key)._mapping
        if "num_nodes" in held:
            fields[key]["num_nodes"] = nodes.ids.shape[0]
        if "n_id" not in held:
            fields[key]["n_id"] = nodes.ids
    for key, edges in sub.edges.items():
        held = _store(out, key)._mapping
        if "adj_t" in held:
            fields[key]["adj_t"], edges = with_adj_t(_store(out, key), sub, key, workspace)
            sub.edges[key] = edges
        if "edge_index" in held:
            fields[key]["edge_index"] = edges.edge_index.to(held["edge_index"].device)
        if "e_id" not in held:
            fields[key]["e_id"] = edges.ids
    for key, nodes in sub.nodes.items():
        if nodes.groups is not None:
            fields[key]["batch"] = nodes.groups
        fields[key]["num_sampled_nodes"] = nodes.counts
    for key, edges in sub.edges.items():
        fields[key]["num_sampled_edges"] = edges.counts
        if edges.original is not None:
            _store(out, key)._orig_edge_index = edges.original
    for key, values in label(sub.metadata).items():
        fields.setdefault(key, {}).update(values)
    for key, edges in sub.edges.items():
        fields[key].update(edge_prob=edges.probs, edge_scale=edges.scale)
    for key, values in fields.items():
        _assign(out, key, values)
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
    held = _store(out, key)._mapping  # the store's setters would cost as much as drawing a small batch
    for name, value in values.items():
        if value is not None:
            held[name] = value
        elif name in held:
            del held[name]
