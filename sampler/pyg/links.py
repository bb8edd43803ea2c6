"""Batches that start from links: both ends of the given ones and of their negatives."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.backend import Workspace
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.edges import as_edge_index
from thanos_gnn.sampler.graph import Graph, spans
from thanos_gnn.sampler.pyg.added_edges import add_edges
from thanos_gnn.sampler.pyg.filtering import Fields
from thanos_gnn.sampler.pyg.negatives import Negatives
from thanos_gnn.sampler.pyg.subgraph import Subgraph, subgraphs
from thanos_gnn.sampler.types import EdgeType, ends


class Ends(NamedTuple):
    """One batch's links, the given ones first. A triplet's negatives have no source."""

    sources: Tensor
    targets: Tensor
    times: Tensor | None
    """One a target. A source has that of the target at its position."""


@dataclass
class LinkInputs:
    """PyG's `EdgeSamplerInput`, checked and on the graph's device, with what a batch adds to it and leaves out."""

    input_id: Tensor | None
    row: Tensor
    col: Tensor
    label: Tensor | None
    time: Tensor | None
    input_type: EdgeType
    negatives: Negatives | None = None
    excluded: tuple[Tensor, Tensor] | None = None
    """The numbers of the edges that each link keeps out, end to end, and each link's offset among them."""

    @classmethod
    def of(cls, graph: Graph, input_type: EdgeType, links: Any, input_id: Any, label: Any, time: Any) -> "LinkInputs":
        graph.require_whole("a loader of links")
        if not graph.layout.nodes.keys() >= set(ends(input_type)):
            raise ValueError(f"edge_label_index must join the node types {list(graph.layout.nodes)}; got {input_type}")
        links = as_edge_index("edge_label_index", links).to(graph.device, torch.int64, copy=True).contiguous()
        for ids, end in zip(links, ends(input_type), strict=True):
            checks.check_ids("edge_label_index", ids, graph.layout.num_nodes[end])
        count = links.shape[1]
        if input_id is not None:
            input_id = checks.vector("input_id", input_id, count, graph.device, torch.int64)
        if label is not None and (label := checks.as_tensor("edge_label", label).to(graph.device)).shape[:1] != (
            count,
        ):
            raise ValueError(f"edge_label must have a row for each of {count} links; got shape {list(label.shape)}")
        if (time is None) != (graph.times is None):
            absent = "edge_label_time" if time is None else "time_attr"
            raise ValueError(f"edge_label_time and time_attr must be given together, and {absent!r} is not set")
        if time is not None:
            time = checks.integer_vector("edge_label_time", time, count, graph.device)
        return cls(input_id, links[0], links[1], label, time, input_type)

    def exclude(self, graph: Graph, reverse_type: tuple[EdgeType, ...]) -> None:
        """Keep out every edge between a link's two nodes, and every edge back if there is a `reverse_type`."""
        found = []
        pairs = [(self.input_type, self.row, self.col), *((key, self.col, self.row) for key in reverse_type)]
        for key, sources, targets in pairs:
            if key in graph.layout.rows:
                first_node, first_row = graph.layout.nodes[ends(key)[0]].start, graph.layout.rows[key].start
                found.append(graph.edges_between(sources + first_node, targets + first_row))
        if found:
            owners = torch.cat([torch.repeat_interleave(offsets.diff()) for _, offsets in found])
            ids = torch.cat([ids for ids, _ in found])[owners.argsort(stable=True)]
            self.excluded = ids, torch.stack([offsets for _, offsets in found]).sum(0)

    @property
    def keys(self) -> Tensor:
        """A row for each input, by which ranks tell whether they hold the same ones."""
        return torch.stack([self.row, self.col], dim=1)

    def most_seeds(self, batch_size: int) -> int:
        return 2 * batch_size + (0 if self.negatives is None else self.negatives.numbers_for(batch_size))

    def draw(self, sampler: Sampler, index: Tensor, sizes: list[int], workspace: Workspace) -> list[Subgraph]:
        """The batches whose links are at the positions `index`, which `sizes` cuts."""

        def each(values: Tensor | None) -> Any:
            return [None] * len(sizes) if values is None else values[index].unsafe_split_with_sizes(sizes)

        graph, disjoint = sampler.graph, sampler.is_disjoint
        first_source, first_target = (graph.layout.nodes[end].start for end in ends(self.input_type))
        limits: dict[str, Any] = {} if self.excluded is None else {"excluded": _entries(*self.excluded, index, sizes)}
        with sampler.turn():
            links = self._with_negatives(sampler, list(map(Ends, each(self.row), each(self.col), each(self.time))))
            seeds = [torch.cat([sources + first_source, targets + first_target]) for sources, targets, _ in links]
            if self.time is not None:
                limits["until"] = [torch.cat([t[: len(s)], t]) for s, _, t in links if t is not None]
            seeds, numbers = (seeds, []) if disjoint else _distinct(seeds, graph.num_nodes)
            subs = subgraphs(sampler, sampler.sample_many(seeds, **limits), workspace)

        input_ids = index.unsafe_split_with_sizes(sizes) if self.input_id is None else each(self.input_id)
        for i, (sub, own, size, label) in enumerate(zip(subs, links, sizes, each(self.label), strict=True)):
            for key, nodes in sub.nodes.items():
                if nodes.groups is not None:  # all that belongs to one given link is one group
                    sub.nodes[key] = nodes._replace(groups=nodes.groups % max(size, 1))
            local = torch.arange(len(seeds[i]), device=graph.device) if disjoint else numbers[i]
            sub.metadata = input_ids[i], *self._labelled(sub, own, local, size, label, disjoint)
        return list(map(add_edges, subs, [sampler] * len(subs), limits.get("excluded", [None] * len(subs))))

    def _with_negatives(self, sampler: Sampler, given: list[Ends]) -> list[Ends]:
        """A negative has the time of the given link at its position, counted round and round."""
        if (negatives := self.negatives) is None:
            return given
        found, counts = [], [negatives.numbers_for(len(own.sources)) for own in given]
        for (sources, targets, times), numbers in zip(given, sampler.uniforms(counts), strict=True):
            size = sources.shape[0]
            if times is not None:
                times = times.repeat(2 + int(negatives.sampling.amount))[: size + negatives.count(size)]
            more_sources, more_targets = negatives.pick(numbers, None if times is None else times[size:])
            found.append(Ends(torch.cat([sources, more_sources]), torch.cat([targets, more_targets]), times))
        return found

    def _labelled(self, sub: Subgraph, own: Ends, local: Tensor, size: int, label: Any, disjoint: bool) -> tuple:
        """The metadata after `input_id`. `local` numbers the ends among the seeds of both types."""
        source, target = ends(self.input_type)
        sources, targets = local[: len(own.sources)], local[len(own.sources) :]
        if source != target:  # the seeds of one type come before all of the other's
            source_first = disjoint or list(sub.nodes).index(source) < list(sub.nodes).index(target)
            (targets if source_first else sources).sub_(
                (sub.nodes[source if source_first else target].counts or [0])[0]
            )
        if self.negatives is not None and not self.negatives.binary:
            amount = self.negatives.sampling.amount
            negative = targets[size:].view(amount, size).t() if disjoint else targets[size:].view(size, amount)
            return sources, targets[:size], negative.squeeze(-1), None if own.times is None else own.times[:size]
        if self.negatives is not None:
            label = torch.ones(size, device=local.device) if label is None else label
            label = torch.cat([label, label.new_zeros(len(targets) - size, *label.shape[1:])])
        return local.view(2, len(targets)), label, own.times

    def fields(self, metadata: Any) -> Fields:
        own = {"input_id": metadata[0]}
        if self.negatives is None or self.negatives.binary:
            names = "edge_label_index", "edge_label", "edge_label_time"
            return {self.input_type: own | dict(zip(names, metadata[1:], strict=False))}
        fields: Fields = {self.input_type: own | {"edge_label_index": None, "edge_label_time": None}}
        source, target = ends(self.input_type)
        for key, name, value in (
            (source, "src_index", metadata[1]),
            (target, "dst_pos_index", metadata[2]),
            (target, "dst_neg_index", metadata[3]),
            (source, "seed_time", metadata[4]),
            (target, "seed_time", metadata[4]),
        ):
            fields.setdefault(key, {})[name] = value
        return fields


def _entries(values: Tensor, offsets: Tensor, index: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    """For each batch, all the `values` of its positions in `index`."""
    at, rowptr = spans(offsets[index], offsets[index + 1] - offsets[index])
    return values[at].split_with_sizes(rowptr[[0, *accumulate(sizes)]].diff().tolist())


def _distinct(seeds: list[Tensor], num_nodes: int) -> tuple[list[Tensor], list[Tensor]]:
    """Each batch's distinct seeds in ascending order, and where each of its seeds is among them."""
    keys = torch.cat([own + i * num_nodes for i, own in enumerate(seeds)])
    distinct, numbers = keys.unique(return_inverse=True)
    firsts = torch.searchsorted(distinct, torch.arange(len(seeds) + 1, device=keys.device) * num_nodes).tolist()
    parts = numbers.split_with_sizes([own.shape[0] for own in seeds])
    ids = distinct.remainder_(max(num_nodes, 1)).split_with_sizes([end - start for start, end in pairwise(firsts)])
    return list(ids), [own - first for own, first in zip(parts, firsts, strict=False)]
