"""Which types of edge repeat another one backwards, and so can give its links or its future away."""

from itertools import permutations
from typing import NamedTuple

import torch

from thanos_gnn.kernels.types import ALWAYS
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.pairs import edges_between, pair_keys
from thanos_gnn.sampler.types import EdgeType, ends

MIRRORED = 0.9
"""A type mirrors another if it holds the reverses of this share of its edges, which allows for a few strays."""
DOUBTFUL = 0.25
"""From this share on it may be a mirror that was split by itself, or another relation. Only the user knows."""
_PROBES = 2**10


class Reverses(NamedTuple):
    types: list[EdgeType]
    """Those that could be meant."""
    certain: bool
    """Whether one of them is known to be."""


def copies_of(graph: Graph, link_type: EdgeType, back: list[EdgeType], required: bool) -> list[EdgeType]:
    """The types that repeat the links' own: their reverses among `back`, and the reverses that PyG made of those."""
    reverses, certain = reverses_of(graph, link_type, back)
    asked = f"to keep links of type {link_type} out of their batches, name their reverse_edge_type among"
    if (len(reverses) > 1 and not certain) or (required and back and not reverses and link_type not in back):
        raise ValueError(f"{asked} {reverses or back}")
    if not reverses and (doubtful := [key for key in back if _is_doubtful(graph, key, link_type)]):
        raise ValueError(f"{asked} {doubtful}; if these are other relations, pass exclude='given'")
    return reverses + [key for key in graph.layout.edge_types if any(_is_named(key, other) for other in reverses)]


def reverses_of(graph: Graph, link_type: EdgeType, back: list[EdgeType]) -> Reverses:
    """The reverses of the links' type among the types `back`.

    Clicks may hold all purchases and more, so a type that mirrors the links' only in part is the last resort. Where
    the links' own type has no edges, a type that reverses no other may be all that is left of them.
    """
    named = [key for key in back if _is_named(key, link_type)]
    shares = {key: _overlaps(graph, key, link_type) for key in back if key not in named}
    exact = [key for key in shares if min(shares[key]) >= MIRRORED]
    if named or exact:
        return Reverses(named + exact, bool(named) or link_type in exact)
    if not graph.edges_by_type.get(link_type) and len(set(ends(link_type))) == 2:
        return Reverses([key for key in back if _is_free(graph, key, link_type)], False)
    partial = [key for key in shares if max(shares[key]) >= MIRRORED and _is_free(graph, key, link_type)]
    return Reverses(partial, False)


def check_reverses_are_timed(graph: Graph, time_attr: str) -> None:
    """A type without times is always eligible, so it would show the future of the one that it reverses."""
    if graph.times is None or graph.node_times is not None:
        return
    timed = {key: bool(graph.times[arms.stop - 1] != ALWAYS) for key, arms in graph.edges_by_type.items() if arms}
    for key, twin in permutations(timed, 2):
        if timed[twin] and not timed[key] and (_is_named(key, twin) or _share(graph, twin, key) >= MIRRORED):
            raise ValueError(
                f"{key} has no {time_attr!r} but its reverse {twin} has, so its edges would be seen before their "
                "time: give it the same times"
            )


def _is_doubtful(graph: Graph, key: EdgeType, link_type: EdgeType) -> bool:
    return key != link_type and max(_overlaps(graph, key, link_type)) >= DOUBTFUL and _is_free(graph, key, link_type)


def _is_free(graph: Graph, key: EdgeType, link_type: EdgeType) -> bool:
    """Whether it has edges, and reverses no type but perhaps the links'."""
    others = (other for other in graph.layout.edge_types if other != link_type)
    taken = (_is_named(key, other) or min(_overlaps(graph, key, other)) >= MIRRORED for other in others)
    return bool(graph.edges_by_type.get(key)) and not any(taken)


def _is_named(one: EdgeType, other: EdgeType) -> bool:
    """As `ToUndirected` names a reverse."""
    if one is None or other is None or ends(one) != ends(other)[::-1]:
        return False
    return one[1] == f"rev_{other[1]}" or other[1] == f"rev_{one[1]}"


def _overlaps(graph: Graph, one: EdgeType, other: EdgeType) -> tuple[float, float]:
    return _share(graph, one, other), _share(graph, other, one)


def _share(graph: Graph, mirror: EdgeType, key: EdgeType) -> float:
    """Of evenly spread edges of type `key`, those whose reverses `mirror` holds. Loops do not count."""
    edges = graph.edges_by_type.get(key)
    if not edges or mirror not in graph.edges_by_type or ends(mirror) != ends(key)[::-1]:
        return 0
    (source, target), count = ends(key), min(len(edges), _PROBES)
    arms = edges.start + torch.arange(count, device=graph.device) * len(edges) // count
    sources = graph.sources_of(arms) - graph.layout.nodes[source].start
    targets = torch.searchsorted(graph.offsets, arms, right=True) - 1 - graph.layout.rows[key].start
    _, starts, stops = edges_between(graph, pair_keys(graph, mirror, targets, sources))
    held = (stops > starts)[(sources != targets) | (source != target)]
    return int(held.sum()) / max(len(held), 1)
