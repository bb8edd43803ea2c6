"""What was read, for the user to check before trusting a score."""

from itertools import groupby

import numpy as np

from thanos_gnn.harness.datasets.dataset import ENDS, Column, Dataset
from thanos_gnn.harness.reporting.tables import table_text

_MOST_LINES = 60
"""Of columns, and of classes."""


def summary(dataset: Dataset) -> str:
    graph, links = dataset.graph, dataset.links
    nodes, way = f"{graph.num_nodes:,} nodes", "" if dataset.directed else "undirected "
    if dataset.num_sources is not None:
        nodes += " ({:,} sources, {:,} targets)".format(*(len(dataset.nodes_of(end)) for end in ENDS))
    if dataset.events is not None:
        edges = f"{len(dataset.events.times):,} events"
    else:
        edges = f"{graph.num_edges // (1 if dataset.directed else 2) if links is None else links.shape[1]:,} {way}edges"
    head = f"{_shown(dataset.label)}: {nodes}, {edges}, {dataset.x.shape[1]:,} features"
    split = _split(dataset)
    notes = "\n".join(f"note: {note}" for note in dataset.notes)
    return "\n\n".join(filter(None, [head, _columns(dataset.columns), _labels(dataset), f"{split}\n{notes}".strip()]))


def _split(dataset: Dataset) -> str:
    sizes, events = (len(dataset.train), len(dataset.val), len(dataset.test)), dataset.events
    split = "split: {:,} train, {:,} validation, {:,} test".format(*sizes)
    if dataset.links is None:
        if events is not None:
            return f"{split} labels; each sees only the edges before its time"
        others = len(dataset.y) - sum(sizes)
        return f"{split}; {others:,} nodes have no label or are in no part" if others else split
    if events is None or not dataset.schema["time"]:
        split += " links; only the training links carry messages"
    else:
        split += " links, by time; each sees only the edges before it"
    cold = [] if events is None else [int(dataset.cold(part).sum()) for part in (dataset.val, dataset.test)]
    if any(cold):
        split += f"\n{cold[0]:,} validation and {cold[1]:,} test links have an end with no earlier edge: scored apart"
    return split


def _columns(columns: list[Column]) -> str:
    """In a wide table, a run of features of one type takes one line."""
    rows: list[tuple[str, ...]] = []
    for (file, role, kind), run in groupby(columns, lambda column: (column.file, column.role, column.kind)):
        names = [_shown(column.name) for column in run]
        if len(columns) > _MOST_LINES and len(names) > 2 and role == "feature":
            names = [f"{names[0]} to {names[-1]} ({len(names):,})"]
        rows += [(_shown(file), name, role, kind) for name in names]
    return _table(rows, ["file", "column", "role", "type"])


def _labels(dataset: Dataset) -> str:
    if dataset.links is not None:
        return ""
    y = dataset.y.numpy()
    parts = [y[ids.numpy()] for ids in (dataset.train, dataset.val, dataset.test)]
    if dataset.schema["task"] == "regression":
        y = np.concatenate(parts)
        return f"label: from {y.min():.6g} to {y.max():.6g}, mean {y.mean():.6g}, standard deviation {y.std():.6g}"
    counts = np.stack(
        [part.sum(0) if y.ndim == 2 else np.bincount(part, minlength=dataset.num_classes) for part in parts]
    )
    counts = np.vstack([counts.sum(0), counts]).T.astype(np.int64)
    largest = np.sort(np.argsort(-counts[:, 0], kind="stable")[:_MOST_LINES])
    rows = [(_shown(dataset.classes[row]), *(f"{count:,}" for count in counts[row])) for row in largest]
    table = _table(rows, [f"{dataset.num_classes:,} classes", "nodes", "train", "validation", "test"])
    return f"{table}\nand {len(counts) - len(rows):,} smaller ones" if len(counts) > len(rows) else table


def _table(rows: list[tuple[str, ...]], header: list[str]) -> str:
    return table_text([dict(zip(header, row, strict=True)) for row in rows], "plain") if rows else ""


def _shown(text: str) -> str:
    """A line break or a terminal's control code in a user's text is spelled out."""
    return text if text.isprintable() else repr(text)
