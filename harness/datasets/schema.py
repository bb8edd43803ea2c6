"""How a model's training graph was read, so that another graph can be read the same way."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from thanos_gnn.harness.datasets.dataset import Nodes, Source
from thanos_gnn.harness.datasets.drift import typical_sizes
from thanos_gnn.harness.datasets.memory import Workspace
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.sampler.formats import current_format, upgraded

VERSION = current_format("schema")
RULES = 3
"""Of reading tables. A run keeps those that it began with, so a change to what a file means needs a new number.

Schemas of formats 1 and 2 have the rules 1. These find a split only under the names `split` and `*_mask`, take `NA` or
`-1` at an edge's end for an id, take row numbers and a line of sizes for edges' ends, read the year 60 as 2060, read
Matrix Market as plain text, and take a folder's columns from its first part. The rules 1 and 2 also standardise a
column of only 0 and 1.
"""


def describe(source: Source, labels: np.ndarray, nodes: np.ndarray, task: str, rules: int) -> dict[str, Any]:
    """The schema of a graph to train on, less its `edges` and `time`.

    Named features are standardised on the training `nodes`, and a number to predict on the training `labels`.
    """
    y = source.nodes.y
    return describe_features(source.nodes, nodes, rules) | {
        "version": VERSION,
        "task": task,
        "classes": _classes(source.nodes) if task == "classes" else [],
        "multilabel": task == "classes" and y.ndim == 2,
        "target": [moment for (moment,) in _moments(y[:, None], labels)] if task == "regression" else None,
        "sides": source.answered,
        "events": False,
        "edges": None,
        "time": None,
    }


def describe_features(nodes: Nodes, train: np.ndarray, rules: int = RULES) -> dict[str, Any]:
    """The part of a schema that reads one table's features. That of the edges is its entry `edges`."""
    mean = std = kinds = None
    if nodes.features:
        mean, std = _moments(nodes.x, train)
        for place in _indicators(nodes.x) if rules > 2 else ():  # standardised, the rarest words would count the most
            mean[place], std[place] = 0.0, 1.0
        given = nodes.kinds or [{"type": "number"}] * len(nodes.features)
        gappy = np.any([np.isnan(nodes.x[rows]).any(0) for rows in _blocks(*nodes.x.shape)], axis=0).tolist()
        kinds = [kind | {"gaps": gaps} for kind, gaps in zip(given, gappy, strict=True)]
    return {
        "rules": rules,
        "num_features": nodes.x.shape[1],
        "features": nodes.features or None,
        "kinds": kinds,
        "left_out": list(nodes.left_out),
        "split_columns": list(nodes.split_columns),
        "mean": mean,
        "std": std,
        "sizes": typical_sizes(nodes.x),
    }


@blaming_options()
def check_version(schema: dict[str, Any]) -> dict[str, Any]:
    """Returns it in today's format."""
    return upgraded("schema", schema, schema.get("version"), "the run's description of its data")


def features_for(schema: dict[str, Any], nodes: Nodes, name: str, space: Workspace) -> np.ndarray:
    """`nodes.x` as float32 in the model's units, not copied if it is so already.

    A table's come in this order: its numbers and dates, standardised and with 0 for a gap; a flag for each column
    that had gaps in training; a 0 or 1 for each category.
    """
    if nodes.x.shape[1] != schema["num_features"]:
        raise UserError(
            f"{name} has {nodes.x.shape[1]} features and the model was trained on {schema['num_features']}; "
            "give a graph with the same features"
        )
    if schema["mean"] is None:
        return space.contiguous(nodes.x, np.float32)
    kinds = schema["kinds"]
    grouped = [place for place, kind in enumerate(kinds) if "categories" in kind]
    plain = np.delete(np.arange(len(kinds)), grouped)
    gappy = [place for place, kind in enumerate(kinds) if kind["gaps"]]
    starts = np.cumsum([len(plain) + len(gappy), *(len(kinds[place]["categories"]) for place in grouped)])
    space.require(4 * len(nodes.x) * starts[-1], f"{name}, with {starts[-1]:,} features,", "--ignore some columns")
    mean, std = np.array(schema["mean"])[plain], np.array(schema["std"])[plain]
    x = space.zeros(np.float32, len(nodes.x), int(starts[-1]))
    for rows in _blocks(len(x), len(kinds)):
        values = (nodes.x[rows].take(plain, axis=1) - mean) / std
        with np.errstate(over="ignore"):  # the outputs are checked
            x[rows, : len(plain)] = np.where(np.isnan(values), 0, values)
        x[rows, len(plain) : starts[0]] = np.isnan(nodes.x[rows].take(gappy, axis=1))
        space.release()
    for place, start in zip(grouped, starts, strict=False):
        if nodes.kinds is None:
            raise UserError(f"the model reads the text column {schema['features'][place]!r}, so {name} must be tables")
        (known,) = np.nonzero(nodes.x[:, place] >= 0)
        x[known, start + nodes.x[known, place].astype(np.int64)] = 1
    return x


def labels_for(schema: dict[str, Any], nodes: Nodes) -> np.ndarray:
    """`nodes.y` in the model's classes. A node whose label the model cannot give counts as unlabelled."""
    y, classes = nodes.y, _classes(nodes)
    if classes == schema["classes"] and (y.ndim == 2) == schema["multilabel"]:
        return y
    numbers = {label: number for number, label in enumerate(schema["classes"])}
    renumber = np.array([numbers.get(label, -1) for label in classes] + [-1])
    if y.ndim == 1:
        y = renumber[y]
        if not schema["multilabel"]:
            return y
        return np.where(y[:, None] < 0, np.float32(-1), y[:, None] == np.arange(len(numbers)))
    known = renumber[:-1] >= 0
    usable = (y[:, 0] >= 0) & ~y[:, ~known].any(1)
    hot = np.zeros((len(y), len(numbers)), np.float32)
    hot[:, renumber[:-1][known]] = y[:, known]
    if not schema["multilabel"]:
        return np.where(usable & (hot.sum(1) == 1), hot.argmax(1), -1)
    hot[~usable] = -1
    return hot


def _classes(nodes: Nodes) -> list[str]:
    if nodes.classes is not None:
        return nodes.classes
    return [str(number) for number in range(nodes.y.shape[1] if nodes.y.ndim == 2 else nodes.y.max() + 1)]


def _indicators(x: np.ndarray) -> np.ndarray:
    """The columns that hold only 0 and 1, gaps aside."""
    others = [((x[rows] != 0) & (x[rows] != 1) & ~np.isnan(x[rows])).any(0) for rows in _blocks(*x.shape)]
    return np.flatnonzero(~np.any(others, axis=0))


def _moments(x: np.ndarray, train: np.ndarray) -> tuple[list[float], list[float]]:
    """Each column's mean and standard deviation, gaps aside. A constant one gets 1, so that it is only shifted."""
    blocks = list(_blocks(len(train), x.shape[1]))
    count = np.sum([np.isfinite(x[train[rows]]).sum(0) for rows in blocks], axis=0)
    first = x[train[0]].astype(np.float64)  # summing differences keeps a constant column exactly constant
    gaps = np.isnan(first)
    first[gaps] = np.nan_to_num(np.fmin.reduce(x[np.ix_(train, gaps)]))
    mean = first + sum(np.nansum(x[train[rows]] - first, 0) for rows in blocks) / np.maximum(count, 1)
    std = np.sqrt(sum(np.nansum(np.square(x[train[rows]] - mean), 0) for rows in blocks) / np.maximum(count, 1))
    if len(train) < len(x) and (unseen := count == 0).any():  # other nodes' values must still get a scale
        mean[unseen], std[unseen] = _moments(x[:, unseen], np.arange(len(x)))
    return mean.tolist(), np.where(std > 0, std, 1).tolist()


def _blocks(rows: int, width: int) -> Iterator[slice]:
    step = max(2**20 // width, 1)
    return (slice(start, start + step) for start in range(0, rows, step))
