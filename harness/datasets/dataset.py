"""What a reader returns, and what training receives."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from thanos_gnn.harness.datasets.events import Events
from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler import Graph
from thanos_gnn.sampler.checksums import crc32

ENDS = ("source", "target")
FILES = ("nodes", "edges", "source_nodes", "target_nodes", "labels")
"""The fields of a `Layout` that name a table."""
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
    source_nodes: str = ""
    target_nodes: str = ""
    labels: str = ""
    two_sided: bool = False
    one_sided: bool = False

    def file(self, folder: str | Path, stem: str) -> Path | None:
        """The file named for one of `FILES`, from the working folder or from `folder`."""
        if not (name := getattr(self, stem)):
            return None
        here, inside = Path(name).expanduser(), Path(folder, name)
        if here.exists() and inside.exists() and not here.samefile(inside):
            places = f"{here.absolute()} or {inside.absolute()}"
            raise UserError(f"--{stem.replace('_', '-')} {name} may be {places}; give the whole path")
        return inside if inside.exists() else here

    def refuse(self, reason: str, only: tuple[str, ...] = ()) -> None:
        """Options that would have no effect."""
        for option in fields(self):
            if getattr(self, option.name) and (option.name in only or not only):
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


class Dated(NamedTuple):
    """The node and the time of each label. A node may have several."""

    nodes: np.ndarray
    times: np.ndarray


@dataclass(frozen=True, eq=False)
class Source:
    """A graph as its files give it: `edges` holds [2, E] sources and targets, repeats and loops included."""

    edges: np.ndarray
    nodes: Nodes
    undirected: bool = False
    """The files list each edge once, in a direction that means nothing, so it is always mirrored."""
    times: np.ndarray | None = None
    """Of each edge."""
    clock: dict[str, Any] | None = None
    """The `column` of those, and the `format` of its dates or None for numbers."""
    edge_features: Nodes | None = None
    """With a row for each edge."""
    edge_columns: list[str] = field(default_factory=list)
    """The columns that those came from."""
    num_sources: int | None = None
    """With two sides, so many nodes come first and are the sources."""
    answered: list[str] | None = None
    """With two sides, those of `ENDS` that predictions are for."""
    dated: Dated | None = None
    """With these, the labels and the split of `nodes` have a row for each of them."""
    columns: list[Column] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A graph with no self loop, ready for one task. Only `events` repeat an edge. All of it is on the CPU."""

    name: str
    graph: Graph
    """The edges that carry messages. Links that are held out are not among them, unless they are `events`."""
    x: Tensor
    """float32 [N, F], or float16 from a folder that was converted to it."""
    y: Tensor
    """int64 [N] with -1 for unlabelled nodes, or float32 [N, C] of 0 and 1 for multi-label. For
    regression, float64 [N] in the user's units, with NaN for unlabelled nodes. With `events`, the rows are `Dated`."""
    train: Tensor
    """Sorted int64 places in `y` or in `links`, as are `val` and `test`. Empty only when loaded with a schema."""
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
    events: Events | None = None
    """Where each example may see only the edges before it."""
    num_sources: int | None = None
    """With two sides, so many nodes come first and are the sources."""

    @cached_property
    def checksums(self) -> dict[str, str]:
        """Of each part that training depends on."""
        found = {
            "edges": self.graph.fingerprint if self.links is None else checksum(self.links),
            "labels": checksum(self.y, repr(self.classes)),
            "split": checksum(self.train, self.val, self.test, f"{len(self.train)} {len(self.val)}"),
            "features": checksum(self.x, repr([self.schema.get(key) for key in ("mean", "std")])),
        }
        if (events := self.events) is not None:
            found["edges"] = checksum(self.graph.fingerprint, events.times, events.x)
            found["labels"] = checksum(found["labels"], events.asked_of, events.asked_at)
        return found

    def nodes_of(self, *ends: str) -> range:
        """Those that may be at one of these `ENDS` of an edge."""
        count, cut = self.graph.num_nodes, self.num_sources
        return range(count) if cut is None else range(0 if ENDS[0] in ends else cut, count if ENDS[1] in ends else cut)

    @cached_property
    def seen_at(self) -> Tensor:
        """With `events`, the time as of which each example sees them. In a random order, none sees one held out."""
        assert self.events is not None
        times = self.events.asked_at
        return times if self.schema["time"] or not len(self.val) else times.clamp(max=times[self.val].min())

    def cold(self, examples: Tensor) -> Tensor:
        """With `events`, marks those of these links that have an end with no earlier edge."""
        assert self.events is not None and self.links is not None
        return (self.events.first_times[self.links[:, examples]] >= self.seen_at[examples]).any(0)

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
