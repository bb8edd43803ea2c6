"""What learning links takes: negatives, and the edges that a batch must hide."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.torch_ops.rows import bisect
from thanos_gnn.kernels.types import ALWAYS
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.pairs import edges_between, pair_keys
from thanos_gnn.sampler.reverses import copies_of, reverses_of
from thanos_gnn.sampler.rows import spans
from thanos_gnn.sampler.types import EdgeType, NodeType, ends


class Candidates:
    """The nodes of one type that a negative may have at one end, in order of time if they have one."""

    def __init__(self, graph: Graph, node_type: NodeType = None, weights: Any = None, name: str = "weights") -> None:
        nodes = graph.layout.nodes[node_type]
        self.count, self.times, self.order, self.totals = len(nodes), None, None, None
        if graph.node_times is not None:
            self.times, self.order = graph.node_times[nodes.start : nodes.stop].sort(stable=True)
        if weights is not None:
            weights = checks.vector(name, weights, len(nodes), graph.device, torch.float64)
            checks.check_weights(name, weights)
            if not weights.any():
                raise ValueError(f"{name} must have a weight above 0")
            self.totals = (weights if self.order is None else weights[self.order]).cumsum(0)

    def pick(self, numbers: Tensor, until: Tensor | None = None) -> Tensor:
        """One for each of the uniform `numbers`, among those not later than `until`, or else the earliest."""
        count: Any = self.count
        if self.times is not None and until is not None:
            count = torch.searchsorted(self.times, until.contiguous(), right=True).clamp_(min=1)
        if self.totals is None:
            picks = (numbers * count).long()
        else:
            picks = torch.searchsorted(self.totals, numbers * self.totals[count - 1], right=True)
            picks.masked_fill_(picks >= count, 0)
        return picks if self.order is None else self.order[picks]


class Sampling(Protocol):
    """What is read of PyG's `NegativeSampling`."""

    amount: float
    src_weight: Tensor | None
    dst_weight: Tensor | None

    def is_binary(self) -> bool: ...


class Negatives:
    """A binary negative has a random source and target, and a triplet's only a target. As in PyG, it may be an edge."""

    def __init__(self, graph: Graph, link_type: EdgeType, sampling: Sampling) -> None:
        source, target = ends(link_type)
        self.sampling, self.binary = sampling, sampling.is_binary()
        self._sources = self._targets = Candidates(graph, target, sampling.dst_weight, "dst_weight")
        if self.binary and not (source == target and sampling.src_weight is sampling.dst_weight):
            self._sources = Candidates(graph, source, sampling.src_weight, "src_weight")

    def count(self, positives: int) -> int:
        return math.ceil(positives * self.sampling.amount)

    def numbers_for(self, positives: int) -> int:
        """How many uniform numbers `pick` takes: one for each random end."""
        return 2 * self.count(positives) if self.binary else self.count(positives)

    def pick(self, numbers: Tensor, until: Tensor | None) -> tuple[Tensor, Tensor]:
        """The sources, of which a triplet has none, and the targets. Every tensor has a row for each batch."""
        half = numbers.shape[1] // 2 if self.binary else 0
        if self._sources is not self._targets:
            return self._sources.pick(numbers[:, :half], until), self._targets.pick(numbers[:, half:], until)
        picks = self._targets.pick(numbers, until.repeat(1, 2) if self.binary and until is not None else until)
        return picks[:, :half], picks[:, half:]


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
    def of(cls, graph: Graph, link_type: EdgeType, exclude: str | None, reverse_type: EdgeType = None) -> "Exclusion":
        check_exclude(exclude)
        if reverse_type is not None and (exclude in (None, "given") or graph.types is None):
            raise ValueError("reverse_edge_type is for exclude='auto' or 'both' on a typed graph")
        if exclude is None:
            return cls()

        back = [key for key in graph.layout.edge_types if ends(key) == ends(link_type)[::-1]]
        if reverse_type not in (None, *back):
            raise ValueError(f"there must be a reverse_edge_type among {back}; got {reverse_type}")
        if exclude == "given" and reverses_of(graph, link_type, back).types:
            raise ValueError("data holds both directions, so exclude='given' would leave the reverses in: use 'both'")
        copies: list[EdgeType] = []
        if reverse_type is not None:
            copies = [reverse_type]
        elif exclude != "given" and back != [link_type]:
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

    def answers(self, graph: Graph, sources: Tensor, targets: Tensor, times: Tensor | None = None) -> Answers | None:
        """None if the graph has none, as for links that were held out."""
        ways = [pair_keys(graph, key, sources, targets) for key in self.forward]
        ways += [pair_keys(graph, key, targets, sources) for key in self.backward]
        if not ways:
            return None
        arms, starts, stops = edges_between(graph, torch.stack(ways, dim=1))
        if self.by_time and len(arms):
            assert times is not None
            held = graph.times_of(arms)
            wanted = torch.where(held[starts.clamp(max=len(arms) - 1)] == ALWAYS, ALWAYS, times[:, None])
            longest = int((stops - starts).max())
            starts, stops = (bisect(held, starts, stops, longest, before) for before in (wanted.gt, wanted.ge))
        if not (counts := stops.sub_(starts)).any():
            return None
        return Answers(starts.masked_fill_(counts == 0, -1).cpu(), counts.cpu(), graph.edge_ids(arms).cpu())


def check_exclude(exclude: Any) -> None:
    if exclude is not None:
        checks.one_of("exclude", exclude, ("auto", "given", "both"))
