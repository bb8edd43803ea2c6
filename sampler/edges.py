"""Edges and their times, from the forms that callers give to the rows of a `Graph`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.types import ALWAYS
from thanos_gnn.sampler.rows import Rows
from thanos_gnn.sampler.types import Types, bounds, ends

FREE_ROWS, ROWS_EACH = 2**24, 8
"""A typed graph may have this many rows, or so many for each of its nodes and edges."""


def as_edge_index(name: str, edge_index: Any) -> Tensor:
    edge_index = checks.integers(name, edge_index)
    if edge_index.dim() != 2 or len(edge_index) != 2:
        raise ValueError(f"{name} must have shape [2, E]; got {list(edge_index.shape)}")
    return edge_index


def sparse_shape(adj_t: Any) -> list[int]:
    if not (adj_t.layout != torch.strided if isinstance(adj_t, Tensor) else hasattr(adj_t, "sparse_sizes")):
        raise TypeError(f"adj_t must be a torch sparse tensor or a SparseTensor; got {type(adj_t).__name__}")
    return list(adj_t.shape[: adj_t.dim() - adj_t.dense_dim()] if isinstance(adj_t, Tensor) else adj_t.sparse_sizes())


def stored_edges(adj_t: Any) -> Tensor:
    """The [2, E] sources and targets of a sparse matrix whose rows are targets, in storage order."""
    if not isinstance(adj_t, Tensor):
        return torch.stack(adj_t.coo()[1::-1])
    if adj_t.layout == torch.sparse_coo:
        return adj_t._indices().flip(0)
    if adj_t.layout == torch.sparse_csr:
        return torch.stack([adj_t.col_indices(), torch.repeat_interleave(adj_t.crow_indices().diff())])
    if adj_t.layout == torch.sparse_csc:
        return torch.stack([torch.repeat_interleave(adj_t.ccol_indices().diff()), adj_t.row_indices()])
    raise ValueError(f"adj_t must be in COO, CSR or CSC layout; got {adj_t.layout}")


def sort_into_rows(
    types: Types, edge_indices: Mapping[Any, Any], edge_times: Mapping[Any, Any], node_times: Mapping[Any, Any]
) -> Rows:
    """Each row is in order of time, and otherwise in the caller's. With `node_times`, an edge has its source's."""
    if edge_times and node_times:
        raise ValueError("times must be on the nodes or on the edges, not on both")
    names = {key: "edge_index" if key is None else f"the edge_index of {key}" for key in types.edge_types}
    given = {key: as_edge_index(name, edge_indices[key]) for key, name in names.items()}
    device = next((edges.device for edges in given.values() if edges.device.type != "cpu"), torch.device("cpu"))
    num_nodes, sizes = sum(types.num_nodes.values()), {key: edges.shape[1] for key, edges in given.items()}
    _check_rows(types, num_nodes + sum(sizes.values()))
    indices = torch.empty(sum(sizes.values()), dtype=torch.int32 if num_nodes < 2**31 else torch.int64, device=device)
    of_nodes, times = _joined("node", node_times, types.num_nodes, device), _joined("edge", edge_times, sizes, device)

    counts, orders, first = [torch.zeros(1, dtype=torch.int64, device=device)], {}, 0
    for key, edges in given.items():
        edges, arms = edges.to(device), slice(first, first + sizes[key])
        sources, targets = (types.nodes[end] for end in ends(key))
        checks.check_ids(names[key], edges[0], len(sources))
        checks.check_ids(names[key], edges[1], len(targets))
        indices[arms].copy_(edges[0]).add_(sources.start)
        counts.append(torch.bincount(edges[1], minlength=len(targets)))
        when = of_nodes[indices[arms]] if of_nodes is not None else None if times is None else times[arms]
        if (order := _order(edges[1], when)) is not None:
            indices[arms], orders[first] = indices[arms][order], order.add_(first)
        first = arms.stop

    if orders and len(given) > 1:
        order = torch.arange(len(indices), device=device)
        for first, part in orders.items():
            order[first : first + len(part)] = part
    else:
        order = orders.get(0)
    if of_nodes is not None:
        times = of_nodes[indices]
    elif times is not None and order is not None:
        times = times[order]
    return Rows(torch.cat(counts).cumsum_(0), indices, order, times, of_nodes, None if None in given else types)


def _check_rows(types: Types, nodes_and_edges: int) -> None:
    """Even an empty row takes memory, in the graph and in a policy, and a route of each batch."""
    if (rows := bounds(types.rows)[-1]) > (most := max(FREE_ROWS, ROWS_EACH * nodes_and_edges)):
        raise ValueError(
            f"{len(types.edge_types)} edge types need {rows:,} rows, one for each type and target, and a graph of this "
            f"size may have {most:,}: merge the types, as data.to_homogeneous() does, which keeps them in edge_type"
        )


def _order(targets: Tensor, times: Tensor | None) -> Tensor | None:
    """By target and then by time; None if they are so already."""
    steps = targets.diff()
    if (steps >= 0).all() and (times is None or ((steps > 0) | (times[1:] >= times[:-1])).all()):
        return None
    del steps
    if times is None:
        return targets.argsort(stable=True)
    by_time = times.argsort(stable=True)
    return by_time[targets[by_time].argsort(stable=True)]


def _joined(what: str, times: Mapping[Any, Any], sizes: dict[Any, int], device: torch.device) -> Tensor | None:
    if unknown := [key for key in times if key not in sizes]:
        raise ValueError(f"there are {what} times for {unknown[0]!r}, which is no {what} type")
    if not times:
        return None
    joined = torch.full((sum(sizes.values()),), ALWAYS, device=device)
    for key, part in zip(sizes, joined.split(list(sizes.values())), strict=True):
        if key in times:
            name = f"the {what} times" if key is None else f"the times of {key}"
            part.copy_(checks.integer_vector(name, times[key], len(part), device))
    return joined
