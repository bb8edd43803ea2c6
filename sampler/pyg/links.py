"""Batches that start from links: both ends of the given ones and of their negatives."""

from dataclasses import dataclass, field
from itertools import groupby, repeat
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
from thanos_gnn.sampler.pyg.added_edges import add_edges
from thanos_gnn.sampler.pyg.exclusion import Answers, Exclusion
from thanos_gnn.sampler.pyg.filtering import Fields
from thanos_gnn.sampler.pyg.negatives import Negatives
from thanos_gnn.sampler.pyg.nodes import as_index
from thanos_gnn.sampler.pyg.splitting import shift, subgraphs
from thanos_gnn.sampler.pyg.subgraph import Subgraph
from thanos_gnn.sampler.seeds import on_device
from thanos_gnn.sampler.types import EdgeType, ends


class Ends(NamedTuple):
    """Of links, with a row for each batch and the given ones first. A triplet's negatives have no source."""

    ids: Tensor
    """The sources and then the targets, numbered among the nodes of all types."""
    num_sources: int
    times: Tensor | None
    """One a target. A source has that of the target at its position."""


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

    def exclude(self, graph: Graph, exclusion: Exclusion) -> None:
        self.exclusion, self.answers = exclusion, exclusion.answers(graph, self.row, self.col, self.time)

    def __getitem__(self, index: Any) -> SomeLinks:
        index = as_index(index, self.row.device)
        parts = (own if own is None else own[index] for own in (self.row, self.col, self.label, self.time))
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
        """The batches whose links are at the positions `index`, which `sizes` cuts."""
        shapes = [(len(list(run)), size) for size, run in groupby(sizes)]
        runs = zip(index.split([count * size for count, size in shapes]), shapes, strict=True)
        with sampler.turn():
            return [sub for run, shape in runs for sub in self._draw_equal(sampler, run.view(shape), workspace)]

    def _draw_equal(self, sampler: Sampler, index: Tensor, workspace: Workspace) -> list[Subgraph]:
        """Batches of one size. `index` has a row for each, as have all the tensors that are made for them here."""
        graph, disjoint, (count, size) = sampler.graph, sampler.is_disjoint, index.shape
        limits: dict[str, Any] = {} if self.answers is None else {"excluded": self.answers.of_batches(index.cpu())}
        index = on_device(index, graph.device)

        all_ends, num_sources, times = self._ends(index, sampler)
        if times is not None:
            limits["until"] = torch.cat([times[:, :num_sources], times], dim=1).unbind()
        if disjoint:
            seeds, local = list(all_ends), torch.arange(all_ends.shape[1], device=graph.device).repeat(count, 1)
        else:
            seeds, local = _distinct(all_ends)
        subs = subgraphs(sampler, sampler.sample_many(seeds, **limits), workspace)

        for sub in subs:
            for key, nodes in sub.nodes.items():
                if nodes.groups is not None:  # all that belongs to one given link is one group
                    sub.nodes[key] = nodes._replace(groups=nodes.groups % max(size, 1))
        sources, targets = local.tensor_split([num_sources], dim=1)
        self._number_by_type(subs, sources, targets, disjoint)
        if self.negatives is None or self.negatives.binary:
            fields = [local.view(count, 2, num_sources), self._labels(index, num_sources), times]
        else:
            negative, amount = targets[:, size:], self.negatives.sampling.amount
            negative = negative.view(count, amount, size).mT if disjoint else negative.view(count, size, amount)
            fields = [sources, targets[:, :size], negative.squeeze(-1), None if times is None else times[:, :size]]
        input_ids = index if self.input_id is None else self.input_id[index]
        for sub, *metadata in zip(subs, *(_rows(values, count) for values in (input_ids, *fields)), strict=True):
            sub.metadata = tuple(metadata)
        return list(map(add_edges, subs, repeat(sampler), limits.get("excluded", repeat(None))))

    def _ends(self, index: Tensor, sampler: Sampler) -> Ends:
        """A negative has the time of the given link at its position, counted round and round."""
        (count, size), negatives = index.shape, self.negatives
        sources, targets = [self.row[index]], [self.col[index]]
        times = None if self.time is None else self.time[index]
        if negatives is not None:
            if times is not None:
                times = times.repeat(1, 2 + int(negatives.sampling.amount))[:, : size + negatives.count(size)]
            numbers = sampler.uniforms(count, negatives.numbers_for(size))
            more_sources, more_targets = negatives.pick(numbers, None if times is None else times[:, size:])
            sources, targets = [*sources, more_sources], [*targets, more_targets]
        ids, num_sources = torch.cat([*sources, *targets], dim=1), sum(part.shape[1] for part in sources)
        for part, node_type in zip(ids.tensor_split([num_sources], dim=1), ends(self.input_type), strict=True):
            if first := sampler.graph.layout.nodes[node_type].start:
                part.add_(first)
        return Ends(ids, num_sources, times)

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
