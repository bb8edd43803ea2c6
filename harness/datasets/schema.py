"""How a model's training graph was read, so that another graph can be read the same way."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from thanos_gnn.harness.datasets.dataset import Nodes
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.sampler.formats import current_format, upgraded

VERSION = current_format("schema")


def describe(nodes: Nodes, train: np.ndarray) -> dict[str, Any]:
    """The schema of a graph to train on. Named features are standardised on the nodes `train`."""
    mean, std = _moments(nodes.x, train) if nodes.features else (None, None)
    return {
        "version": VERSION,
        "num_features": nodes.x.shape[1],
        "features": nodes.features,
        "mean": mean,
        "std": std,
        "classes": _classes(nodes),
        "multilabel": nodes.y.ndim == 2,
    }


@blaming_options()
def check_version(schema: dict[str, Any]) -> dict[str, Any]:
    """Returns it in today's format."""
    return upgraded("schema", schema, schema.get("version"), "the run's description of its data")


def features_for(schema: dict[str, Any], nodes: Nodes, name: str) -> np.ndarray:
    """`nodes.x` as float32 in the model's units, not copied if it is so already."""
    if nodes.x.shape[1] != schema["num_features"]:
        raise UserError(
            f"{name} has {nodes.x.shape[1]} features and the model was trained on {schema['num_features']}; "
            "give a graph with the same features"
        )
    if schema["mean"] is None:
        return np.ascontiguousarray(nodes.x, np.float32)
    mean, std = np.array(schema["mean"]), np.array(schema["std"])
    x = np.empty(nodes.x.shape, np.float32)
    for rows in _blocks(len(x), len(mean)):
        x[rows] = (nodes.x[rows] - mean) / std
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


def _moments(x: np.ndarray, train: np.ndarray) -> tuple[list[float], list[float]]:
    """Each column's mean and standard deviation. A constant column gets 1, so that it is only shifted."""
    blocks = list(_blocks(len(train), x.shape[1]))
    first = x[train[0]].astype(np.float64)  # summing differences keeps a constant column exactly constant
    mean = first + sum((x[train[rows]] - first).sum(0) for rows in blocks) / len(train)
    std = np.sqrt(sum(np.square(x[train[rows]] - mean).sum(0) for rows in blocks) / len(train))
    return mean.tolist(), np.where(std > 0, std, 1).tolist()


def _blocks(rows: int, width: int) -> Iterator[slice]:
    step = max(2**20 // width, 1)
    return (slice(start, start + step) for start in range(0, rows, step))
