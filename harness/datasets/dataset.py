"""What a reader returns, and what training receives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler import Graph
from thanos_gnn.sampler.checksums import crc32

PARTS = ("train", "val", "test")
Split = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The ids of the training, validation and test nodes. A reader gives None for a part that its files leave open."""


@dataclass(frozen=True)
class Layout:
    """Where a user's tables keep what. Each field is the command-line option of that name, with commas in lists."""

    nodes: str = ""
    edges: str = ""
    id_column: str = ""
    label_column: str = ""
    edge_columns: str = ""
    time_column: str = ""
    features: str = ""
    categories: str = ""
    ignore: str = ""
    date_format: str = ""
    literal_labels: bool = False

    def file(self, folder: str | Path, stem: str) -> Path | None:
        """The file named for "nodes" or "edges", from the working folder or from `folder`."""
        if not (name := getattr(self, stem)):
            return None
        here, inside = Path(name).expanduser(), Path(folder, name)
        if here.exists() and inside.exists() and not here.samefile(inside):
            raise UserError(f"--{stem} {name} may be {here.absolute()} or {inside.absolute()}; give the whole path")
        return inside if inside.exists() else here

    def refuse(self, reason: str, but: tuple[str, ...] = ()) -> None:
        """Options that would have no effect."""
        for option in fields(self):
            if getattr(self, option.name) and option.name not in but:
                raise UserError(f"--{option.name.replace('_', '-')} does not apply, as {reason}; leave it out")


class Column(NamedTuple):
    """How a column of a table, or an array of an .npz, was read."""

    file: str
    name: str
    role: str
    kind: str


@dataclass(frozen=True, eq=False)
class Nodes:
    """A graph's nodes as its files give them."""

    x: np.ndarray
    """[N, F], where F may be 0. A table's has NaN for gaps, and the number of a category."""
    y: np.ndarray
    """[N] class numbers or [N, C] of 0 and 1, with -1 throughout for no label; or [N] floats, with NaN for none."""
    split: Split | None = None
    classes: list[str] | None = None
    """None where classes are known only by number."""
    features: list[str] | None = None
    """Named features come from a table, in any units, and are standardised."""
    ids: list[str] | None = None
    kinds: list[dict[str, Any]] | None = None
    """Of each named feature: its `type` (number, date, category), and any `thousands`, `format` or `categories`."""
    more_splits: tuple[Split, ...] = ()
    left_out: tuple[str, ...] = ()
    """Columns that are no features for what they hold, which another export may not show."""
    split_columns: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Source:
    """A graph as its files give it: `edges` holds [2, E] sources and targets, repeats and loops included."""

    edges: np.ndarray
    nodes: Nodes
    undirected: bool = False
    """The files list each edge once, in a direction that means nothing, so it is always mirrored."""
    times: np.ndarray | None = None
    """Of each edge."""
    columns: list[Column] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A graph with no repeated edge or self loop, ready for one task. All of it is on the CPU."""

    name: str
    graph: Graph
    """The edges that carry messages. Links that are held out are not among them."""
    x: Tensor
    """float32 [N, F], or float16 from a folder that was converted to it."""
    y: Tensor
    """int64 [N] with -1 for unlabelled nodes, or float32 [N, C] of 0 and 1 for multi-label. For
    regression, float64 [N] in the user's units, with NaN for unlabelled nodes."""
    train: Tensor
    """Sorted int64 ids of labelled nodes, or places in `links`, as are `val` and `test`. Empty only when loaded with
    a schema."""
    val: Tensor
    test: Tensor
    classes: list[str]
    ids: Sequence[str] | None
    """The user's own id of each node, or None where nodes are known by number."""
    synthetic: bool
    schema: dict[str, Any]
    """What `load_dataset` needs to read another graph the same way. It can be stored as JSON."""
    links: Tensor | None = None
    """For the task of that name, the [2, L] sources and targets of all links, sorted."""
    directed: bool = False
    columns: list[Column] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should know about how the files were read."""

    @cached_property
    def checksums(self) -> dict[str, str]:
        """Of each part that training depends on."""
        return {
            "edges": self.graph.fingerprint if self.links is None else checksum(self.links),
            "labels": checksum(self.y, repr(self.classes)),
            "split": checksum(self.train, self.val, self.test, f"{len(self.train)} {len(self.val)}"),
            "features": checksum(self.x, repr([self.schema.get(key) for key in ("mean", "std")])),
        }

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


def checksum(*parts: Tensor | np.ndarray | str) -> str:
    return f"crc-{crc32(parts):08x}"
