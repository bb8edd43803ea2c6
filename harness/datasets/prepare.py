"""From a graph as its files give it to a `Dataset`: split, and with features in the model's units."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from thanos_gnn.harness.datasets.dataset import PARTS, Dataset, Nodes, Source, Split
from thanos_gnn.harness.datasets.drift import drift_notes
from thanos_gnn.harness.datasets.edges import pack, simple_graph
from thanos_gnn.harness.datasets.events import Events, graph_of
from thanos_gnn.harness.datasets.labels import giveaways
from thanos_gnn.harness.datasets.links import distinct_links, first_links, random_times, split_at, split_links
from thanos_gnn.harness.datasets.memory import Workspace, require_memory
from thanos_gnn.harness.datasets.schema import RULES, describe, describe_features, features_for, labels_for
from thanos_gnn.harness.datasets.splits import completed, labelled, random_split, split_by_date
from thanos_gnn.harness.datasets.structure import edge_means, structural_features
from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler import Graph

_BYTES_PER_EVENT = 130
"""Events are sorted in memory."""
_TICKS = 1000
"""Ages are measured in this share of the time that the training edges span."""
_LEAK = "if it would not be known when predicting, leave it out"


@dataclass(frozen=True)
class Preparation:
    """The arguments are those of `load_dataset`. With the schema of a `trained` model, nothing is held out."""

    name: str
    task: str
    directed: bool
    trained: dict[str, Any] | None
    space: Workspace = field(default_factory=Workspace)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    split: int = 0
    otherwise: Callable[..., Split] = random_split
    """For labels that bring no split."""
    rules: int = RULES

    def prepared(self, source: Source, graph: Graph | None, as_events: bool | None) -> Dataset:
        """Only a named data set already has its `graph`. Unless a run has settled `as_events`, the source does."""
        if as_events is None:
            extras = source.times, source.num_sources, source.edge_features
            as_events = source.dated is not None or (self.task == "links" and any(x is not None for x in extras))
        return self._of_events(source) if as_events else self._plain(source, graph)

    def _plain(self, source: Source, graph: Graph | None) -> Dataset:
        """One graph serves all examples, and has each edge once."""
        count, links, is_own = len(source.nodes.x), None, graph is None
        if self.task == "links":
            links, y = distinct_links(source.edges, self.directed), np.full(count, -1)
            parts = _whole(links) if self.trained else split_links(links, source.edges, source.times, self.rng)
        else:
            y, parts = self._labels(source.nodes, self.otherwise)
        schema, x = self._features(source, parts[0], np.arange(count) if self.task == "links" else parts[0], is_own)
        if links is not None:  # the graph comes last, so that it is not in memory beside the features as they were read
            graph = simple_graph(links[:, parts[0]], count, not self.directed, self.space)
        elif graph is None:
            graph = simple_graph(source.edges, count, source.undirected or not self.directed, self.space)
        if not x.shape[1]:
            x = structural_features(graph, source.nodes.ids)
            source.notes.append(f"{self.name}: the nodes have no features, so {x.shape[1]} are made from the graph")
        if source.edge_features is not None:
            schema, of_edges = self._edge_features(source, schema, np.arange(source.edges.shape[1]))
            means = edge_means(source.edges, of_edges, count, self.directed)
            if not self.trained and giveaways(Nodes(means, y)):
                source.notes.append(f"{self.name}: a column of the edges nearly equals the label; {_LEAK}")
            x = self._beside(x, means)
        return self._dataset(source, schema, graph, x, y, parts, links)

    def _of_events(self, source: Source) -> Dataset:
        """Each example sees the edges before its time."""
        count = len(source.nodes.x)
        require_memory(_BYTES_PER_EVENT * source.edges.shape[1], f"a log of {source.edges.shape[1]:,} events")
        times = random_times(source.edges, self.rng) if source.times is None else source.times
        order = np.lexsort([pack(*source.edges), times])  # the order of the file's rows must not matter
        order = order[(source.edges[0] != source.edges[1])[order]]
        if loops := len(times) - len(order):
            source.notes.append(f"{self.name}: left out {loops:,} events that have the same node at both ends")
        if not (len(order) or self.trained):
            raise UserError(f"{self.name} has no event between two nodes, so there is nothing to learn from")
        edges, times, links, asked_of = source.edges[:, order], times[order], None, np.arange(0)
        if self.task == "links":
            links, firsts = first_links(edges, self.directed)
            y, asked_at = np.full(count, -1), times[firsts]
            parts = _whole(links) if self.trained else split_at(asked_at)
        elif source.dated is None:
            y, parts, asked_at = np.arange(0), (np.arange(0),) * 3, np.zeros(0)
        else:
            asked_of, asked_at = map(np.array, source.dated)
            y, parts = self._labels(source.nodes, partial(split_by_date, asked_at))
        schema, x = self._features(source, parts[0], np.arange(count), True)

        known = 0 if self.trained else max(times.searchsorted(asked_at[parts[0]].max()), 1)
        schema, of_edges = self._edge_features(source, schema, order[:known])
        if not self.trained:
            unit = float(np.ptp(times[:known])) / _TICKS
            schema |= {"events": True, "time": source.clock and source.clock | {"unit": unit or 1.0}}
        is_source = np.arange(count)[:, None] < (count if source.num_sources is None else source.num_sources)
        graph = graph_of(edges, count)
        events = Events(graph, *map(torch.from_numpy, (times, of_edges[order], asked_at, asked_of)))
        return replace(self._dataset(source, schema, graph, self._beside(x, is_source), y, parts, links), events=events)

    def _labels(self, nodes: Nodes, otherwise: Callable[..., Split]) -> tuple[np.ndarray, Split]:
        y = nodes.y if self.trained is None or self.task == "regression" else labels_for(self.trained, nodes)
        parts = _split_labels(self.name, nodes, y, 0 if self.trained else self.split, otherwise, self.rng)
        if self.trained is None:
            _check_trainable(self.name, nodes, parts)
        return y, parts

    def _features(
        self, source: Source, labels: np.ndarray, fitted: np.ndarray, is_own: bool
    ) -> tuple[dict[str, Any], np.ndarray]:
        """The schema, and the nodes' features. Those of a user's own graph may give its labels away."""
        nodes, name = source.nodes, self.name
        schema = self.trained or describe(source, labels, fitted, self.task, self.rules)
        x = features_for(schema, nodes, name, self.space)
        if self.trained:
            source.notes.extend(drift_notes(schema, nodes.x, name))
        elif is_own:
            leaks = giveaways(nodes if source.dated is None else replace(nodes, x=nodes.x[source.dated.nodes]))
            source.notes.extend(f"{name}: the feature {leak!r} nearly equals the label; {_LEAK}" for leak in leaks[:10])
        return schema, x

    def _edge_features(
        self, source: Source, schema: dict[str, Any], fitted: np.ndarray
    ) -> tuple[dict[str, Any], np.ndarray]:
        """The schema with its `edges`, and their features in the order of the file."""
        if (features := source.edge_features) is None:
            return schema, np.zeros((source.edges.shape[1], 0), np.float32)
        if self.trained:
            source.notes.extend(drift_notes(schema["edges"], features.x, self.name))
        else:
            schema = schema | {"edges": describe_features(features, fitted) | {"columns": source.edge_columns}}
        return schema, features_for(schema["edges"], features, self.name, self.space)

    def _beside(self, x: np.ndarray, more: np.ndarray) -> np.ndarray:
        return np.concatenate([x, more], 1, out=self.space.zeros(np.float32, len(x), x.shape[1] + more.shape[1]))

    def _dataset(
        self,
        source: Source,
        schema: dict[str, Any],
        graph: Graph,
        x: np.ndarray,
        y: np.ndarray,
        parts: Split,
        links: np.ndarray | None,
    ) -> Dataset:
        labels = torch.from_numpy(y)
        if self.task != "regression":
            labels = labels.long() if y.ndim == 1 else labels.float().clamp_(min=0)
        train, val, test = map(torch.from_numpy, parts)
        return Dataset(
            name=self.name,
            graph=graph,
            x=torch.from_numpy(x),
            y=labels,
            train=train,
            val=val,
            test=test,
            classes=schema["classes"],
            ids=source.nodes.ids,
            synthetic=False,
            schema=schema,
            links=None if links is None else torch.from_numpy(links),
            directed=self.directed,
            columns=source.columns,
            notes=source.notes,
            num_sources=source.num_sources,
        )


def dataset_like(schema: dict[str, Any], source: Source, name: str, directed: bool, seed: int = 0) -> Dataset:
    """For the trained model that has this `schema`."""
    way = Preparation(name, schema["task"], directed, schema, rng=np.random.default_rng(seed))
    return way.prepared(source, None, schema["events"])


def blank_dataset(schema: dict[str, Any], directed: bool) -> Dataset:
    """Two linked nodes with no label, which is enough to build the model of this `schema`."""

    def rows(count: int, described: dict[str, Any]) -> Nodes:
        y = np.full(count, np.nan if schema["task"] == "regression" else -1)
        return Nodes(np.zeros((count, described["num_features"])), y, classes=[], kinds=described["kinds"])

    source = Source(np.array([[0], [1]]), rows(2, schema), edge_features=schema["edges"] and rows(1, schema["edges"]))
    return dataset_like(schema, replace(source, num_sources=1 if schema["sides"] else None), "no graph", directed)


def _whole(links: np.ndarray) -> Split:
    return np.arange(links.shape[1]), np.arange(0), np.arange(0)


def _split_labels(
    name: str, nodes: Nodes, y: np.ndarray, number: int, otherwise: Callable[..., Split], rng: np.random.Generator
) -> Split:
    given = (nodes.split, *nodes.more_splits)
    if not 0 <= number < len(given):
        cure = f"give one from 0 to {len(given) - 1}" if nodes.more_splits else "leave it out"
        raise UserError(f"{name} has no --split {number}; {cure}")
    split = completed(chosen, y, rng) if (chosen := given[number]) else otherwise(y, rng)
    train, val, test = (np.sort(ids[labelled(y)[ids]]).astype(np.int64, copy=False) for ids in split)
    return train, val, test


def _check_trainable(name: str, nodes: Nodes, split: Split) -> None:
    count = int(labelled(nodes.y).sum())
    if count < 3:
        raise UserError(f"{name} has {count} labelled nodes; label at least 3, to train, validate and test")
    cure = f"give --ignore {','.join(nodes.split_columns)!r}" if nodes.split_columns else "leave the split out"
    for part, ids in zip(PARTS, split, strict=True):
        if not len(ids):
            raise UserError(
                f"{name} has no labelled node in its {part} split; put some there, "
                f"or {cure} to get the default 60/20/20 one"
            )
    if not np.ptp(nodes.y[labelled(nodes.y)], axis=0).any():
        raise UserError(f"all labelled nodes of {name} have the same label; label nodes with another")
