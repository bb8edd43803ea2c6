"""Fan-outs, from the forms that callers give to the routes that kernels take."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.types import ALWAYS, MAX_INT32, Expansion, Routes
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.memory import outside_inference_mode
from thanos_gnn.sampler.pyg_names import HopsByType
from thanos_gnn.sampler.types import ends

Fanouts = list[int] | dict[Any, list[int]]
"""One a hop; on a typed graph, one list for all edge types or one for each."""

MOST_REPLACED = 2**12
"""The largest fan-out of a draw with replacement, which gives every node a route for each edge."""


def as_fanouts(fanouts: Any, graph: Graph) -> Fanouts:
    """Also from PyG's `NumNeighbors`, whose dict has "source__relation__target" for keys, and may have a default."""
    default = getattr(fanouts, "default", None)
    fanouts = fanouts.values if hasattr(fanouts, "num_hops") and not isinstance(fanouts, HopsByType) else fanouts
    if not isinstance(fanouts, Mapping):
        return _as_list(fanouts)
    if graph.types is None:
        raise TypeError("fanouts must be a list; a dict by edge type is for typed graphs")
    known = {name: key for key in graph.layout.edge_types for name in _names(key)}
    if unknown := [key for key in fanouts if key not in known]:
        raise ValueError(f"fanouts has {unknown[0]!r}, which is none of the edge types {graph.layout.edge_types}")
    given = dict.fromkeys(graph.layout.edge_types, default) | {known[key]: hops for key, hops in fanouts.items()}
    if missing := [key for key, hops in given.items() if hops is None]:
        raise ValueError(f"fanouts lacks the edge type {missing[0]}")
    lists = {key: _as_list(hops) for key, hops in given.items()}
    if len(lengths := set(map(len, lists.values()))) != 1:
        raise ValueError(f"the number of hops must be the same across all edge types; got {sorted(lengths)}")
    return HopsByType(lists)


def _names(edge_type: Any) -> list[Any]:
    """PyG calls the relation "to" where it is left out."""
    return [edge_type, "__".join(edge_type), *([ends(edge_type)] if edge_type[1] == "to" else [])]


def _as_list(fanouts: Any) -> list[int]:
    if isinstance(fanouts, str) or not isinstance(fanouts, Iterable):
        raise TypeError(f"fanouts must be a list with one integer a hop, such as [3, 3]; got {fanouts!r}")
    listed = fanouts.tolist() if hasattr(fanouts, "tolist") else list(fanouts)
    return [checks.whole_number("each of fanouts", fanout, -1) for fanout in listed]


def largest(fanouts: Fanouts) -> list[int]:
    """Each hop's, over the edge types; -1 only where none of them leaves a choice."""
    if isinstance(fanouts, list):
        return fanouts
    return [max(hop) if max(hop) > 0 else min(hop) for hop in zip(*fanouts.values(), strict=True)]


class Plan(NamedTuple):
    """What a `Request` takes."""

    fanouts: tuple[int, ...]
    routes: Routes | None = None
    draws: Tensor | None = None
    """[edge types, hops]: with replacement, how often each row is drawn from."""


class _Route(NamedTuple):
    """An entry of `Routes.table`. The default leads to no row."""

    shift: int = 0
    fanout: int = 0
    window: int = 1


@outside_inference_mode()
def plan(graph: Graph, fanouts: Fanouts, replace: bool, last: bool) -> Plan:
    """A node gets a route for each edge type into it, or with `replace` one for each edge that it draws."""
    fanouts = fanouts if largest(fanouts) else [0]  # the kernels run at least one hop
    hops, layout = len(largest(fanouts)), graph.layout
    if graph.types is None and not (replace or last):
        return Plan(tuple(fanouts))
    by_type = fanouts if isinstance(fanouts, dict) else dict.fromkeys(layout.edge_types, fanouts)
    if replace and (most := max((k for listed in by_type.values() for k in listed), default=0)) > MOST_REPLACED:
        raise ValueError(f"with replace=True, a fan-out may be at most {MOST_REPLACED}; got {most}")

    by_hop: list[dict[Any, list[_Route]]] = [{key: [] for key in layout.nodes} for _ in range(hops)]
    takes_all = [not replace] * hops
    for edge_type, listed in by_type.items():
        rows, arms, target = layout.rows[edge_type], graph.edges_by_type[edge_type], ends(edge_type)[1]
        if not arms:
            continue
        shift, degree = rows.start - layout.nodes[target].start, int(graph.degrees[rows.start : rows.stop].max())
        timed = last and graph.times is not None and bool(graph.times[arms.stop - 1] != ALWAYS)
        for depth, k in enumerate(listed):
            window = min(k, MAX_INT32) if timed and k > 0 else MAX_INT32
            if replace and k > 0:
                by_hop[depth][target] += [_Route(shift, 1, window)] * k
            elif k:
                by_hop[depth][target].append(_Route(shift, degree if k == -1 else min(k, degree), window))
                if 0 < k < degree and not timed:
                    takes_all[depth] = False

    count = max((len(of_type) for hop in by_hop for of_type in hop.values()), default=0) or 1
    table = [[of_type + [_Route()] * (count - len(of_type)) for of_type in hop.values()] for hop in by_hop]
    widths = tuple(max((sum(route.fanout for route in of_type) for of_type in hop), default=0) for hop in table)
    most_each = [max((route.fanout for of_type in hop for route in of_type), default=0) for hop in table]
    routes = Routes(
        graph.type_starts[0], graph.offsets.new_tensor(table).view(hops, len(layout.nodes), count, 3), widths
    )
    draws = graph.offsets.new_tensor(list(by_type.values())).view(-1, hops).clamp(min=1) if replace else None
    return Plan(tuple(-1 if whole else k for whole, k in zip(takes_all, most_each, strict=True)), routes, draws)


def draws_of(found: Expansion, graph: Graph, draws: Tensor) -> Tensor:
    """`Plan.draws` for each edge of `found`."""
    kinds = torch.searchsorted(graph.type_starts[1], found.edge_ids, right=True) - 1
    return torch.cat([draws[of_hop, depth] for depth, of_hop in enumerate(kinds.split(found.num_sampled_edges))])


def at_least_once(probs: Tensor, draws: Tensor | int) -> Tensor:
    """The chance that some of so many independent `draws` succeeds."""
    return -(draws * (-probs).log1p()).expm1()
