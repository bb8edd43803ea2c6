"""A batch's *capacity*, the edges that its buffers hold: the most that it can draw, or a guess that grows to fit."""

from collections.abc import Callable
from typing import TypeVar

from thanos_gnn.kernels.types import MAX_INT32, Adjacency, Request, Workspace

Result = TypeVar("Result")

AFFORDABLE = 2**21
"""Buffers for up to this many edges a call are allocated whether or not they will be filled."""

_FIRST_GUESS = 2**16


def most_edges(graph: Adjacency, request: Request, seeds: int) -> list[int]:
    """The most slots that each hop of a batch of `seeds` can have. A static batch has exactly these."""
    bounds, rows, routes = [], seeds, request.routes
    for depth, fanout in enumerate(request.fanouts):
        width = fanout if request.static else effective(fanout, graph)
        edges = rows = rows * (width if routes is None else routes.widths[depth])
        if not (request.static or request.disjoint):  # a node is expanded once, unless it is a repeated seed
            edges = min(edges, graph.indices.shape[0]) if depth and routes is None else edges
            rows = min(edges, graph.num_nodes)
        bounds.append(edges)
    return bounds


def effective(fanout: int, graph: Adjacency) -> int:
    """The most arms that `fanout` takes from any row."""
    return graph.max_degree if fanout == -1 else min(fanout, graph.max_degree)


def most_nodes(graph: Adjacency, request: Request, capacity: int) -> int:
    """The most nodes in a batch of `capacity` edges, the spare one included."""
    new = capacity if request.static or request.disjoint else min(capacity, graph.num_nodes)
    return max(request.sizes) + new + 1


def most_rows(graph: Adjacency, request: Request, capacity: int) -> int:
    """The length of a batch's `rowptr`, at most."""
    nodes, seeds = most_nodes(graph, request, capacity), max(request.sizes)
    if request.routes is None:
        return nodes
    rows = min(nodes, seeds + sum(most_edges(graph, request, seeds)[:-1])) * request.rows_per_node + 1
    if rows > MAX_INT32:
        raise ValueError(f"a batch may have {MAX_INT32} rows, and this may need {rows}: use fewer seeds")
    return rows


def with_capacity(
    attempt: Callable[[int], tuple[int, Result]], graph: Adjacency, request: Request, workspace: Workspace
) -> Result:
    """The result of the first `attempt(capacity)` that fits.

    An attempt stops at the first hop that does not fit, and says how many edges it needed up to there. So
    each one that fails gets a hop further, and the next call starts from the capacity that sufficed.
    """
    seeds = max(request.sizes)
    bound = sum(most_edges(graph, request, seeds))
    limit = MAX_INT32 - seeds - 1
    guessing = bound * len(request.sizes) > AFFORDABLE and not request.static
    capacity = needed = min(workspace.get("capacity", _FIRST_GUESS), bound) if guessing else bound
    while needed <= limit:
        needed, result = attempt(min(capacity, limit))
        if needed <= min(capacity, limit):
            if guessing:
                workspace["capacity"] = capacity if 8 * needed > capacity else max(capacity // 2, _FIRST_GUESS)
            return result
        capacity = min(1 << (needed + needed // 4).bit_length(), bound)
    raise ValueError(f"a batch may have {limit} edges, and this needs {needed}: use fewer seeds or smaller fan-outs")
