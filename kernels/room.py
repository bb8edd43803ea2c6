"""How much room an expansion needs: the most that it can draw, or a guess that grows until the batch fits."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from thanos_gnn.kernels.backend import UNSEEN, Adjacency, Request, Workspace

Result = TypeVar("Result")

AFFORDABLE = 2**21
"""Buffers for up to this many edges a call are allocated whether or not they will be filled."""

_FIRST_GUESS = 2**16


def most_edges(
    graph: Adjacency, seeds: int, fanouts: Sequence[int], static: bool = False, disjoint: bool = False
) -> list[int]:
    """The most slots that each hop of one batch can have. A static batch has exactly these."""
    bounds, rows = [], seeds
    for depth, fanout in enumerate(fanouts):
        edges = rows = rows * (fanout if static else effective(fanout, graph))
        if not (static or disjoint):  # a node is expanded once, unless it is a repeated seed
            edges = min(edges, graph.indices.shape[0]) if depth else edges
            rows = min(edges, graph.indptr.shape[0] - 1)
        bounds.append(edges)
    return bounds


def effective(fanout: int, graph: Adjacency) -> int:
    """The most arms that `fanout` takes from any row."""
    return graph.max_degree if fanout == -1 else min(fanout, graph.max_degree)


def most_nodes(graph: Adjacency, request: Request, room: int) -> int:
    """The most nodes in a batch of `room` edges, the spare one included."""
    new = room if request.static or request.disjoint else min(room, graph.indptr.shape[0] - 1)
    return max(request.sizes) + new + 1


def with_room(
    attempt: Callable[[int], tuple[int, Result]], graph: Adjacency, request: Request, workspace: Workspace
) -> Result:
    """The result of the first `attempt(room)` that fits, where `room` is the edges of one batch.

    An attempt stops at the first hop that does not fit, and says how many edges it needed up to there. So
    each one that fails gets a hop further, and the next call starts from the room that sufficed.
    """
    seeds = max(request.sizes)
    bound = sum(most_edges(graph, seeds, request.fanouts, request.static, request.disjoint))
    limit = UNSEEN - seeds - 1
    guessing = bound * len(request.sizes) > AFFORDABLE and not request.static
    room = needed = min(workspace.get("room", _FIRST_GUESS), bound) if guessing else bound
    while needed <= limit:
        needed, result = attempt(min(room, limit))
        if needed <= min(room, limit):
            if guessing:
                workspace["room"] = room if 8 * needed > room else max(room // 2, _FIRST_GUESS)
            return result
        room = min(1 << (needed + needed // 4).bit_length(), bound)
    raise ValueError(f"a batch may have {limit} edges, and this needs {needed}: use fewer seeds or smaller fan-outs")
