"""Batches that start from links: both ends of the given ones and of their negatives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.sampler import EdgeSamplerInput

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.types import Workspace
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.edges import as_edge_index
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.links import Answers, Exclusion, Negatives
from thanos_gnn.sampler.pyg.added_edges import add_edges
from thanos_gnn.sampler.pyg.nodes import as_index
from thanos_gnn.sampler.pyg.splitting import shift, subgraphs
from thanos_gnn.sampler.pyg.subgraph import Fields, Subgraph
from thanos_gnn.sampler.seeds import on_device
from thanos_gnn.sampler.types import EdgeType, ends


class Stack(NamedTuple):
    """Batches of one size, with a row for each in every tensor. Given links come before their negatives."""

    positions: Tensor
    """Of the given links among the inputs."""
    seeds: Sequence[Tensor]
    local: Tensor
    """Where the sources and then the targets are among the seeds. A triplet's negatives have no source."""
    num_sources: int
    times: Tensor | None
    """One a target. A source has that of the target at its position."""

    def until(self) -> Sequence[Tensor]:
        assert self.times is not None
        return torch.cat([self.times[:, : self.num_sources], self.times], dim=1).unbind()


class SomeLinks(EdgeSamplerInput):
    """Some of a loader's, which a sampler hides as that loader would. PyG unpacks `__dict__`, hence the slot."""

    __slots__ = ("exclusion",)
    exclusion: Exclusion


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
    exclusion: Exclusion = field(default_factory=Exclusion)
    answers: Answers | None = None

    @classmethod
    def of(cls, graph: Graph, input_type: EdgeType, links: Any, input_id: Any, label: Any, time: Any) -> "LinkInputs":
        if not graph.layout.nodes.keys() >= set(ends(input_type)):
            raise ValueError(f"edge_label_index must join the node types {list(graph.layout.nodes)}; got {input_type}")
        links = as_edge_index("edge_label_index", links).to(graph.device, torch.int64, copy=True).contiguous()
        for ids, end in zip(links, ends(input_type), strict=True):
            checks.check_ids("edge_label_index", ids, graph.layout.num_nodes[end])
        count = links.shape[1]
        if input_id is not None:
            input_id = checks.vector("input_id", input_id, count, graph.device, torch.int64)
        if label is not None:
            label = checks.as_tensor("edge_label", label).to(graph.device)
            if label.shape[:1] != (count,):
                raise ValueError(f"edge_label must have a row for each of {count} links; got shape {list(label.shape)}")
        if (time is None) != (graph.times is None):
            absent = "edge_label_time" if time is None else "time_attr"
            raise ValueError(f"edge_label_time and time_attr must be given together, and {absent!r} is not set")
        if time is not None:
            time = checks.integer_vector("edge_label_time", time, count, graph.device)
        return cls(input_id, links[0], links[1], label, time, input_type)

    def exclude(self, graph: Graph, exclusion: Exclusion) -> None:
        self.exclusion, self.answers = exclusion, exclusion.answers(graph, self.row, self.col, self.time)

    def __getitem__(self, index: Any) -> SomeLinks:
        index = as_index(index, self.row.device)
        parts = (part if part is None else part[index] for part in (self.row, self.col, self.label, self.time))
        some = SomeLinks(index if self.input_id is None else self.input_id[index], *parts, self.input_type)
        some.exclusion = self.exclusion
        return some

    @property
    def keys(self) -> Tensor:
        """A row for each input, by which ranks tell whether they hold the same ones."""
        return torch.stack([self.row, self.col], dim=1)

    def most_seeds(self, batch_size: int) -> int:
        return 2 * batch_size + (0 if self.negatives is None else self.negatives.numbers_for(batch_size))

    def draw(self, sampler: Sampler, index: Tensor, sizes: list[int], workspace: Workspace) -> list[Subgraph]:
        """The batches whose links are at the positions `index`, which `sizes` cuts.

        They make one call of the sampler whatever their sizes, as ranks that draw together need.
        """
        runs = list(_of_equal_size(index, sizes))
        excluded = None
        if self.answers is not None:
            excluded = [edges for run in runs for edges in self.answers.of_batches(run.cpu())]
        with sampler.turn():
            numbers: Sequence[Tensor | None] = [None] * len(runs)
            if self.negatives is not None:
                numbers = sampler.uniforms(len(sizes), self.negatives.numbers_for(max(sizes))).split([*map(len, runs)])
            stacks = [self._stack(sampler, run, uniforms) for run, uniforms in zip(runs, numbers, strict=True)]
            until = None if self.time is None else [times for stack in stacks for times in stack.until()]
            seeds = [ids for stack in stacks for ids in stack.seeds]
            batches = sampler.sample_many(seeds, until=until, excluded=excluded)
        subs = subgraphs(sampler, batches, workspace)
        unlabelled = iter(subs)
        for stack in stacks:
            self._label(list(islice(unlabelled, len(stack.seeds))), stack, sampler.is_disjoint)
        return [add_edges(sub, sampler, edges) for sub, edges in zip_longest(subs, excluded or ())]

    def _stack(self, sampler: Sampler, positions: Tensor, numbers: Tensor | None) -> Stack:
        """A negative has the time of the given link at its position, counted round and round."""
        graph, negatives, (count, size) = sampler.graph, self.negatives, positions.shape
        positions = on_device(positions, graph.device)
        sources, targets = [self.row[positions]], [self.col[positions]]
        times = None if self.time is None else self.time[positions]
        if negatives is not None and numbers is not None:
            if times is not None:
                times = times.repeat(1, 2 + int(negatives.sampling.amount))[:, : size + negatives.count(size)]
            until = None if times is None else times[:, size:]
            more_sources, more_targets = negatives.pick(numbers[:, : negatives.numbers_for(size)], until)
            sources, targets = [*sources, more_sources], [*targets, more_targets]
        ids, num_sources = torch.cat([*sources, *targets], dim=1), sum(part.shape[1] for part in sources)
        for part, node_type in zip(ids.tensor_split([num_sources], dim=1), ends(self.input_type), strict=True):
            if first := graph.layout.nodes[node_type].start:
                part.add_(first)
        if sampler.is_disjoint:
            seeds, local = list(ids), torch.arange(ids.shape[1], device=graph.device).repeat(count, 1)
        else:
            seeds, local = _distinct(ids)
        return Stack(positions, seeds, local, num_sources, times)

    def _label(self, subs: list[Subgraph], stack: Stack, disjoint: bool) -> None:
        """Give each of the stack's batches PyG's metadata."""
        positions, _, local, num_sources, times = stack
        count, size = positions.shape
        for sub in subs:
            for key, nodes in sub.nodes.items():
                if nodes.groups is not None:  # all that belongs to one given link is one group
                    sub.nodes[key] = nodes._replace(groups=nodes.groups % max(size, 1))
        sources, targets = local.tensor_split([num_sources], dim=1)
        self._number_by_type(subs, sources, targets, disjoint)
        if self.negatives is None or self.negatives.binary:
            fields = [local.view(count, 2, num_sources), self._labels(positions, num_sources), times]
        else:
            negative, amount = targets[:, size:], int(self.negatives.sampling.amount)
            negative = negative.view(count, amount, size).mT if disjoint else negative.view(count, size, amount)
            fields = [sources, targets[:, :size], negative.squeeze(-1), None if times is None else times[:, :size]]
        input_ids = positions if self.input_id is None else self.input_id[positions]
        for sub, *metadata in zip(subs, *(_rows(values, count) for values in (input_ids, *fields)), strict=True):
            sub.metadata = tuple(metadata)

    def _number_by_type(self, subs: list[Subgraph], sources: Tensor, targets: Tensor, disjoint: bool) -> None:
        """Both number their ends among the seeds of two types, of which one comes before all of the other."""
        (source, target), types = ends(self.input_type), list(subs[0].nodes)
        if source != target:
            source_first = disjoint or types.index(source) < types.index(target)
            earlier_type, later = (source, targets) if source_first else (target, sources)
            shift(later.unbind(), [-(sub.nodes[earlier_type].counts or [0])[0] for sub in subs])

    def _labels(self, index: Tensor, num_links: int) -> Tensor | None:
        """Negatives get 0, and beside them links without a label get 1."""
        labels = None if self.label is None else self.label[index]
        if self.negatives is None:
            return labels
        labels = torch.ones(index.shape, device=index.device) if labels is None else labels
        return pad(labels, [0, 0] * (labels.dim() - 2) + [0, num_links - index.shape[1]])

    def fields(self, metadata: Any) -> Fields:
        if self.negatives is None or self.negatives.binary:
            names = "input_id", "edge_label_index", "edge_label", "edge_label_time"
            return {self.input_type: dict(zip(names, metadata, strict=False))}
        input_id, sources, positives, negatives, times = metadata[:5]
        source, target = ends(self.input_type)
        fields: Fields = {self.input_type: {"input_id": input_id, "edge_label_index": None, "edge_label_time": None}}
        fields.setdefault(source, {})["src_index"] = sources
        fields.setdefault(target, {}).update(dst_pos_index=positives, dst_neg_index=negatives)
        fields[source]["seed_time"] = fields[target]["seed_time"] = times
        return fields


def exclusion_for(sampler: Sampler, link_type: EdgeType, exclude: str | None, reverse_type: EdgeType) -> Exclusion:
    if exclude == "given" and sampler.subgraph_type == "bidirectional":
        raise ValueError("subgraph_type='bidirectional' would put back what exclude='given' keeps out: use 'both'")
    return Exclusion.of(sampler.graph, link_type, exclude, reverse_type)


def _of_equal_size(index: Tensor, sizes: list[int]) -> Iterator[Tensor]:
    """Each run of batches that have one size, as a matrix."""
    start = 0
    for size, run in groupby(sizes):
        count = len(list(run))
        yield index[start : start + count * size].view(count, size)
        start += count * size


def _distinct(ids: Tensor) -> tuple[list[Tensor], Tensor]:
    """Each row's distinct ids in ascending order, and where each of `ids` is among its row's. It waits once."""
    ordered, order = ids.sort(dim=1)
    ranks = torch.zeros_like(ordered)
    torch.cumsum(ordered[:, 1:] != ordered[:, :-1], dim=1, out=ranks[:, 1:])
    distinct = torch.empty_like(ordered).scatter_(1, ranks, ordered)
    lasts = ranks[:, -1].tolist() if ids.numel() else [-1] * len(ids)
    seeds = [row[: last + 1] for row, last in zip(distinct, lasts, strict=True)]
    return seeds, torch.empty_like(order).scatter_(1, order, ranks)


def _rows(values: Tensor | None, count: int) -> list[Tensor | None]:
    """`unbind` into tensors that autograd takes as unrelated, so that each may be changed in place.

    On a GPU they are views, since a copy is a launch.
    """
    if values is None:
        return [None] * count
    return [row.clone() if row.requires_grad or row.is_cpu else row.data for row in values.unbind()]
