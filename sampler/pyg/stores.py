"""The `Graph` of a `Data`, a `HeteroData` or a (FeatureStore, GraphStore), with its times and weights."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData, remote_backend_utils

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.edges import as_edge_index, sparse_shape, stored_edges
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.reverses import check_reverses_are_timed
from thanos_gnn.sampler.types import ends


def check_data(data: Any) -> None:
    pair = isinstance(data, list | tuple) and len(data) == 2
    if not (isinstance(data, Data | HeteroData) or (pair and all(map(isinstance, data, (FeatureStore, GraphStore))))):
        raise TypeError(f"data must be a Data, a HeteroData or a (FeatureStore, GraphStore); got {type(data).__name__}")
    if (graph := held_graph(data)) is not None and graph.types is not None:
        graph.store.check_sources()  # the kernels that sort a batch by type trust each id to be of its own


def is_remote(data: Any) -> bool:
    return isinstance(data, list | tuple)


def stores_of(data: Data | HeteroData) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Those of the nodes and of the edges, by type. A `Data` has one for both."""
    if isinstance(data, Data):
        return {None: data._store}, {None: data._store}
    return data._node_store_dict, data._edge_store_dict


def graph_of(data: Any, time_attr: str | None = None) -> Graph:
    if (graph := held_graph(data)) is not None:
        if time_attr is not None:
            raise ValueError("time_attr cannot go with a Graph as edge_index, which brings its own times; leave it out")
    else:
        edges = edges_of(data)
        num_nodes, times = _num_nodes(data, edges), {} if time_attr is None else _times(data, time_attr)
        graph = Graph.from_typed_edges(edges, num_nodes, **times)
    check_reverses_are_timed(graph, time_attr or "time")
    return graph


def held_graph(data: Any) -> Graph | None:
    """One `Graph` may stand in for the `edge_index` of every type, so that the edges are never copied."""
    if is_remote(data):
        return None
    node_stores, edge_stores = stores_of(data)
    held = {key: store.get("edge_index") for key, store in edge_stores.items()}
    graph = next((edges for edges in held.values() if isinstance(edges, Graph)), None)
    if graph is None:
        return None
    layout = graph.layout
    if held.keys() != set(layout.edge_types) or any(edges is not graph for edges in held.values()):
        if graph.types is None:
            raise ValueError("a Graph without types can be the edge_index of a Data, and not of a HeteroData")
        raise ValueError(f"a typed Graph must be the edge_index of each of {list(layout.edge_types)}, and of no other")
    if {key: store.get("num_nodes") for key, store in node_stores.items()} != layout.num_nodes:
        counts = graph.num_nodes if graph.types is None else layout.num_nodes
        raise ValueError(f"with a Graph as edge_index, data must have num_nodes={counts}")
    return graph


def is_graph_of(data: Any, graph: Graph) -> bool:
    """Whether both have the same edges in the same order, which edge attributes depend on."""
    if (held := held_graph(data)) is graph:
        return True
    if held is not None and held.edge_order is None and graph.edge_order is None:  # no edge need be read
        return held.fingerprint == graph.fingerprint and held.edges_by_type == graph.edges_by_type
    edges = edges_of(data)
    if edges.keys() != graph.edges_by_type.keys() or _num_nodes(data, edges) != graph.layout.num_nodes:
        return False
    return all(torch.equal(found, edges[key].to(found)) for key, found in _edges_by_type(graph).items())


def edges_of(data: Any) -> dict[Any, Tensor]:
    """Each type's [2, E] sources and targets, in the order that `e_id` counts them in."""
    if (graph := held_graph(data)) is not None:
        return _edges_by_type(graph)
    if not is_remote(data):
        return {key: _edges_in(store) for key, store in stores_of(data)[1].items()}
    sources, targets, _ = data[1].coo()
    if isinstance(sources, dict):
        return {key: torch.stack([sources[key], targets[key]]) for key in sources}
    return {None: torch.stack([sources, targets])}


def _edges_by_type(graph: Graph) -> dict[Any, Tensor]:
    whole, nodes = graph.edge_index(), graph.layout.nodes
    return {
        key: whole[:, edges.start : edges.stop].sub_(whole.new_tensor([[nodes[end].start] for end in ends(key)]))
        for key, edges in graph.edges_by_type.items()
    }


def _edges_in(store: Any) -> Tensor:
    """From `adj_t` if there is one, as in PyG, unless that has merged edges which `edge_index` keeps apart."""
    if "adj_t" in store and not has_merged_edges(store):
        count = _count_stored(store.adj_t)
        attributes = [key for key in store if not key.startswith(("adj", "edge_label")) and store.is_edge_attr(key)]
        if attributes and store.num_edges != count:
            raise ValueError(
                f"{attributes[0]} is for {store.num_edges} edges but adj_t stores {count}, as when repeated edges "
                "were merged: keep edge_index too, with ToSparseTensor(remove_edge_index=False), or coalesce first"
            )
        return stored_edges(store.adj_t)
    if "edge_index" in store:
        edges = store["edge_index"]
        return as_edge_index("edge_index", edges.as_tensor() if isinstance(edges, EdgeIndex) else edges)
    if "adj" in store:
        raise ValueError("data.adj is not supported: give its transpose as data.adj_t, or data.edge_index")
    return torch.empty(2, 0, dtype=torch.int64)


def has_merged_edges(store: Any) -> bool:
    return "edge_index" in store and store["edge_index"].shape[1] > _count_stored(store.adj_t)


def _count_stored(adj_t: Any) -> int:
    sparse_shape(adj_t)
    return adj_t._nnz() if isinstance(adj_t, Tensor) else adj_t.nnz()


def _num_nodes(data: Any, edges: dict[Any, Tensor]) -> dict[Any, int]:
    """A type that does not say has as many as its edges need."""
    if isinstance(data, Data) and "adj_t" in data:
        if len(shape := sparse_shape(data.adj_t)) != 2 or shape[0] != shape[1]:
            raise ValueError(f"adj_t must be square; got shape {shape}")
        return {None: shape[0]}
    if isinstance(data, Data):
        given: dict[Any, Any] = {None: data.num_nodes}
    elif isinstance(data, HeteroData):
        given = {key: store.num_nodes for key, store in data.node_items()}
    elif None in edges:
        given = {None: max(data[1].get_all_edge_attrs()[0].size or [None])}
    else:
        groups = [attr.group_name for attr in data[0].get_all_tensor_attrs() if isinstance(attr.group_name, str)]
        given = {key: remote_backend_utils.num_nodes(*data, key) for key in groups}
        for attr in data[1].get_all_edge_attrs():
            given = dict(zip(ends(attr.edge_type), attr.size or (), strict=False)) | given
    counts = {key: count or 0 for key, count in given.items()}
    for edge_type, edge_index in edges.items():
        for end, ids in zip(ends(edge_type), edge_index, strict=True):
            if given.get(end) is None:
                counts[end] = max(counts.get(end, 0), int(ids.max()) + 1 if len(ids) else 0)
    return counts


def _times(data: Any, name: str) -> dict[str, dict[Any, Any]]:
    """As the one keyword of `Graph.from_typed_edges` that they are."""
    if is_remote(data):
        attrs = [copy.copy(attr) for attr in data[0].get_all_tensor_attrs() if attr.attr_name == name]
        for attr in attrs:
            attr.index = None
        found = {attr.group_name: times for attr, times in zip(attrs, data[0].multi_get_tensor(attrs), strict=True)}
        # A plain graph's store cannot tell the two kinds apart, so PyG goes by the name.
        node_keys = [key for key in found if isinstance(key, str) or (key is None and name == "time")]
        on_nodes = {key: found[key] for key in node_keys}
        on_edges = {key: times for key, times in found.items() if key not in node_keys}
    else:
        node_stores, edge_stores = stores_of(data)
        plain = isinstance(data, Data) and name in data
        on_nodes = {} if plain and not data.is_node_attr(name) else _collect(node_stores, name)
        on_edges = {} if plain and (on_nodes or not data.is_edge_attr(name)) else _collect(edge_stores, name)
    if bool(on_nodes) == bool(on_edges):
        fault = "both have one" if on_nodes else "neither has one"
        raise ValueError(f"time_attr must name an attribute of the nodes or of the edges; {fault} called {name!r}")
    return {"node_times": on_nodes} if on_nodes else {"edge_times": on_edges}


def weights_of(data: Any, name: str, graph: Graph) -> Tensor:
    """One an edge of `graph`. A type without them has equal ones."""
    if is_remote(data):
        raise ValueError("weight_attr needs a Data or a HeteroData, as in PyG")
    if not (found := _collect(stores_of(data)[1], name)):
        raise ValueError(f"weight_attr must name an attribute of data's edges; got {name!r}")
    weights = torch.ones(graph.num_edges, dtype=torch.float64, device=graph.device)
    for key, values in found.items():
        edges, what = graph.edges_by_type[key], "weight_attr" if key is None else f"weight_attr of {key}"
        values = checks.vector(what, values, len(edges), graph.device, torch.float64)
        checks.check_weights(what, values)
        weights[edges.start : edges.stop] = values
    return weights


def _collect(stores: dict[Any, Any], name: str) -> dict[Any, Any]:
    return {key: store[name] for key, store in stores.items() if name in store}


def canonical(data: Any, edge_type: Any) -> Any:
    """PyG lets a relation, or the two node types, stand for an edge type that they single out."""
    parts = (edge_type,) if isinstance(edge_type, str) else tuple(edge_type)
    if isinstance(data, Data):
        raise ValueError(f"edge types are for a typed graph, and data has none; got {edge_type!r}")
    found = data._to_canonical(*parts) if isinstance(data, HeteroData) else parts
    if isinstance(found, str) or len(found) != 3:
        raise ValueError(f"{edge_type!r} must single out one of the edge types {list(edges_of(data))}")
    return found
