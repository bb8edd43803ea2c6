"""Which edges would give a link away, so that its batch can be drawn without them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.edges import ALWAYS
from thanos_gnn.sampler.graph import Graph, spans
from thanos_gnn.sampler.pyg.stores import is_named_reverse
from thanos_gnn.sampler.types import EdgeType, ends

MIRRORED = 0.9
"""A type mirrors another if it holds the reverses of this share of its edges, which allows for a few strays."""
_PROBES = 2**10


def check_exclude(exclude: Any) -> None:
    if exclude is not None:
        checks.one_of("exclude", exclude, ("auto", "given", "both"))


class Answers(NamedTuple):
    """For each link, a run of `edges` for each way that it could show. Equal links share their runs.

    They are on the host, like an epoch's order, so that it knows how many a batch has without waiting for the device.
    """

    starts: Tensor
    """-1 for an empty run."""
    counts: Tensor
    edges: Tensor

    def of_batches(self, index: Tensor) -> Sequence[Tensor]:
        """For each row of `index`, the edges of the links at its positions."""
        starts, counts = self.starts[index].flatten(1), self.counts[index].flatten(1)
        if (counts > 1).any():  # n copies of a link would each list its n edges
            starts, order = starts.sort(dim=1)
            counts = counts.gather(1, order)
            counts[:, 1:].masked_fill_(starts[:, 1:] == starts[:, :-1], 0)
        return self.edges[spans(starts.flatten(), counts.flatten())[0]].split_with_sizes(counts.sum(1).tolist())


class Exclusion(NamedTuple):
    """What `exclude` means for the links of one type. By default, nothing."""

    forward: tuple[EdgeType, ...] = ()
    """The types whose edges from a link's source to its target are left out."""
    backward: tuple[EdgeType, ...] = ()
    by_time: bool = False
    """Whether only those at the link's own time are."""

    @classmethod
    def of(cls, sampler: Sampler, link_type: EdgeType, exclude: str | None, reverse_type: Any = None) -> "Exclusion":
        graph = sampler.graph
        check_exclude(exclude)
        if reverse_type is not None and (exclude in (None, "given") or graph.types is None):
            raise ValueError("reverse_edge_type is for exclude='auto' or 'both' on a typed graph")
        if exclude is None:
            return cls()

        back = [key for key in graph.layout.edge_types if ends(key) == ends(link_type)[::-1]]
        if reverse_type not in (None, *back):
            raise ValueError(f"there must be a reverse_edge_type among {back}; got {reverse_type}")
        if exclude == "given":
            _check_one_way(sampler, link_type, back)
        if reverse_type is not None or exclude == "given" or back == [link_type]:
            copies = [reverse_type] if reverse_type else []
        else:
            copies = _copies(graph, link_type, back, required=exclude == "both")
        types = [key for key in graph.layout.edge_types if key in (link_type, *copies)]
        if not types and exclude != "auto":
            raise ValueError(f"exclude has nothing to keep out, as data has no edges of type {link_type}")
        return cls(
            forward=tuple(key for key in types if ends(key) == ends(link_type)),
            backward=tuple(key for key in types if key in back and exclude != "given"),
            # Times on the nodes do not say when a pair met, so then every edge of the pair is its answer.
            by_time=exclude == "auto" and graph.times is not None and graph.node_times is None,
        )

    def answers(self, graph: Graph, sources: Tensor, targets: Tensor, times: Tensor | None) -> Answers | None:
        """None if the graph has none, as for links that were held out."""
        ways = [_pairs(graph, key, sources, targets) for key in self.forward]
        ways += [_pairs(graph, key, targets, sources) for key in self.backward]
        if not ways:
            return None
        arms, starts, stops = _runs(graph, torch.stack(ways, dim=1))
        if self.by_time and len(arms):
            assert times is not None and graph.times is not None
            held = graph.times[arms]
            wanted = torch.where(held[starts.clamp(max=len(arms) - 1)] == ALWAYS, ALWAYS, times[:, None])
            starts, stops = (_bisect(held, starts, stops, wanted, before) for before in (torch.lt, torch.le))
        if not (counts := stops.sub_(starts)).any():
            return None
        return Answers(starts.masked_fill_(counts == 0, -1).cpu(), counts.cpu(), graph.edge_ids(arms).cpu())


def _pairs(graph: Graph, key: EdgeType, sources: Tensor, targets: Tensor) -> Tensor:
    """A row and a source in one number. The ids are those within their types."""
    layout = graph.layout
    return (targets + layout.rows[key].start) * graph.num_nodes + sources + layout.nodes[ends(key)[0]].start


def _runs(graph: Graph, pairs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The arms of the pairs' rows, by pair and then by time, and where each pair's begin and end among them."""
    pairs, places = pairs.unique(return_inverse=True)  # a search in order stays in the cache
    rows = (pairs // max(graph.num_nodes, 1)).unique_consecutive()
    arms, rowptr = graph.arms_of(rows)
    held, order = (rows * graph.num_nodes).repeat_interleave(rowptr.diff()).add_(graph.indices[arms]).sort(stable=True)
    starts, stops = (torch.searchsorted(held, pairs, side=side)[places] for side in ("left", "right"))
    return arms[order], starts, stops


def _bisect(values: Tensor, low: Tensor, high: Tensor, wanted: Tensor, before: Any) -> Tensor:
    """In each ascending run of `values`, the first position whose value is not `before` the one wanted."""
    while (undecided := low < high).any():
        middle = (low + high) // 2
        passed = undecided & before(values[middle.clamp(max=len(values) - 1)], wanted)
        low, high = torch.where(passed, middle + 1, low), torch.where(passed, high, middle)
    return low


def _check_one_way(sampler: Sampler, link_type: EdgeType, back: list[EdgeType]) -> None:
    if sampler.subgraph_type == "bidirectional":
        raise ValueError("subgraph_type='bidirectional' would put back what exclude='given' keeps out: use 'both'")
    if _reverses(sampler.graph, link_type, back)[0]:
        raise ValueError("data holds both directions, so exclude='given' would leave the reverses in: use 'both'")


def _copies(graph: Graph, link_type: EdgeType, back: list[EdgeType], required: bool) -> list[EdgeType]:
    """The types that repeat the links' own: their reverses among `back`, and the reverses that PyG made of those."""
    reverses, certain = _reverses(graph, link_type, back)
    if (len(reverses) > 1 and not certain) or (required and back and not reverses and link_type not in back):
        raise ValueError(
            f"to keep links of type {link_type} out of their batches, name their reverse_edge_type among "
            f"{reverses or back}"
        )
    return reverses + [key for key in graph.layout.edge_types if any(is_named_reverse(key, own) for own in reverses)]


def _reverses(graph: Graph, link_type: EdgeType, back: list[EdgeType]) -> tuple[list[EdgeType], bool]:
    """Those of the types `back` that could be meant, and whether one of them is known to be.

    Clicks may hold all purchases and more, so a type that mirrors the links' only in part is the last resort.
    """
    named = [key for key in back if is_named_reverse(key, link_type)]
    ways = {key: _mirrors(graph, key, link_type) + _mirrors(graph, link_type, key) for key in back if key not in named}
    exact = [key for key, count in ways.items() if count == 2]
    if named or exact:
        return named + exact, bool(named) or link_type in exact
    others = graph.layout.edge_types
    return [key for key in ways if ways[key] and not any(is_named_reverse(key, other) for other in others)], False


def _mirrors(graph: Graph, mirror: EdgeType, key: EdgeType) -> bool:
    """Judged by edges of type `key` that are evenly spread. A loop is its own reverse, and shows nothing."""
    if not (own := graph.edges_by_type.get(key)) or mirror not in graph.edges_by_type:
        return False
    (source, target), count = ends(key), min(len(own), _PROBES)
    arms = own.start + torch.arange(count, device=graph.device) * len(own) // count
    sources = graph.indices[arms].long() - graph.layout.nodes[source].start
    targets = torch.searchsorted(graph.offsets, arms, right=True) - 1 - graph.layout.rows[key].start
    _, starts, stops = _runs(graph, _pairs(graph, mirror, targets, sources))
    held = (stops > starts)[(sources != targets) | (source != target)]
    return len(held) > 0 and int(held.sum()) >= MIRRORED * len(held)
