"""Which edges would give a link away, so that its batch can be drawn without them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.edges import ALWAYS
from thanos_gnn.sampler.graph import Graph, spans
from thanos_gnn.sampler.pyg.pairs import pair_keys, runs_of
from thanos_gnn.sampler.pyg.reverses import copies_of, reverses_of
from thanos_gnn.sampler.types import EdgeType, ends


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
            copies = copies_of(graph, link_type, back, required=exclude == "both")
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
        ways = [pair_keys(graph, key, sources, targets) for key in self.forward]
        ways += [pair_keys(graph, key, targets, sources) for key in self.backward]
        if not ways:
            return None
        arms, starts, stops = runs_of(graph, torch.stack(ways, dim=1))
        if self.by_time and len(arms):
            assert times is not None and graph.times is not None
            held = graph.times[arms]
            wanted = torch.where(held[starts.clamp(max=len(arms) - 1)] == ALWAYS, ALWAYS, times[:, None])
            starts, stops = (_bisect(held, starts, stops, wanted, before) for before in (torch.lt, torch.le))
        if not (counts := stops.sub_(starts)).any():
            return None
        return Answers(starts.masked_fill_(counts == 0, -1).cpu(), counts.cpu(), graph.edge_ids(arms).cpu())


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
    if reverses_of(sampler.graph, link_type, back)[0]:
        raise ValueError("data holds both directions, so exclude='given' would leave the reverses in: use 'both'")
