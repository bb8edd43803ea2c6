"""What a reader returns, and what training receives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from thanos_gnn.sampler import Graph

Split = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The ids of the training, validation and test nodes."""


@dataclass(frozen=True, eq=False)
class Nodes:
    """A graph's nodes as its files give them."""

    x: np.ndarray
    y: np.ndarray
    """[N] class numbers or [N, C] of 0 and 1. An unlabelled node has -1 throughout."""
    split: Split | None = None
    classes: list[str] | None = None
    """None where classes are known only by number."""
    features: list[str] | None = None
    """Named features come from a table, in any units, and are standardised."""
    ids: list[str] | None = None


@dataclass(frozen=True, eq=False)
class Source:
    """A graph as its files give it: `edges` holds [2, E] sources and targets, repeats and loops included."""

    edges: np.ndarray
    nodes: Nodes
    undirected: bool = False
    """The files list each edge once, in a direction that means nothing, so it is always mirrored."""


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A graph with no repeated edge or self loop, ready for node classification. All of it is on the CPU."""

    name: str
    graph: Graph
    x: Tensor
    """float32 [N, F]."""
    y: Tensor
    """int64 [N] with -1 for unlabelled nodes, or float32 [N, C] of 0 and 1 for multi-label."""
    train: Tensor
    """Sorted int64 ids of labelled nodes, as are `val` and `test`. Empty only when loaded with a schema."""
    val: Tensor
    test: Tensor
    classes: list[str]
    ids: list[str] | None
    """The user's own id of each node, or None where nodes are known by number."""
    synthetic: bool
    schema: dict[str, Any]
    """What `load_dataset` needs to read another graph the same way. It can be stored as JSON."""

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @property
    def multilabel(self) -> bool:
        return self.y.dim() == 2

    @property
    def label(self) -> str:
        """The name to print."""
        return f"{self.name} (synthetic)" if self.synthetic else self.name

    def __repr__(self) -> str:
        return f"Dataset({self.label!r}, {self.graph}, {self.x.shape[1]} features, {self.num_classes} classes)"
