"""Edges between two kinds of node, such as users and items. Each side has its own ids, and the sources come first."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from thanos_gnn.harness.datasets.dataset import ENDS, Nodes
from thanos_gnn.harness.datasets.memory import Workspace
from thanos_gnn.harness.datasets.tables.edges import USUAL_ENDS, column_of, renumber
from thanos_gnn.harness.datasets.tables.ids import places_in
from thanos_gnn.harness.datasets.tables.table import Table, beyond_ascii, canonical, listing, matching
from thanos_gnn.sampler.memory import runs_of

_ROLE = re.compile(
    r"(?:.*[_ ])?(?:from|to|src|dst|source|target|start|end|origin|dest|destination|head|tail|left|right|[a-z])"
    r"|(?:from|to|src|dst|source|target|start|end|origin|dest)[_ ]?.*|.*\d"
    r"|parent|child|friend|follow.*|sender|receiver|recipient|(?:pay|rat|call)e[er]|cit(?:ing|ed)"
)
"""The name of an end that says which end it is, and not what kind of thing."""


class Side(NamedTuple):
    ids: pa.Array
    nodes: Nodes | None
    """None if it has no table."""


def used_by_each(ends: np.ndarray, count: int) -> np.ndarray:
    """[2, count]: marks the nodes that are an edge's source, and those that are a target."""
    used = np.zeros((2, count), bool)
    for run in runs_of(ends.T):
        used[0, ends[0, run]] = used[1, ends[1, run]] = True
    return used


def refuse_two_kinds(edges: Table, shared: pa.Array) -> None:
    """If the ends' names suggest that the `shared` ids stand for different things."""
    names = tuple(column_of(edges, role) for role in ENDS)
    stems = [re.sub(r"[_ ]?id$", "", name) for name in names]
    if names in USUAL_ENDS or any(map(_ROLE.fullmatch, stems)):
        return
    if matching(shared, r"\d+").any() or all(name.endswith("id") for name in names):
        raise edges.error(
            -1,
            f"{names[0]!r} and {names[1]!r} share ids, such as {listing(shared[:1].to_pylist())}; give --two-sided "
            "if they are different kinds of thing, or --one-sided if an id is the same node in both",
        )


def to_side(edges: Table, role: str, codes: np.ndarray, ids: pa.Array, own: pa.Array, owner: str) -> None:
    """Overwrite one end's `codes`, which are places in `ids`, with places among the `own` ids of its side."""
    places = places_in(beyond_ascii(ids, canonical), beyond_ascii(own, canonical))
    used = np.bincount(codes, minlength=len(ids)) > 0
    renumber(edges, role, ids, codes, np.where(used, places, 0), owner)


def schema_of(role: str, schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """What a model knows of one side's table."""
    if schema is None:
        return None

    def own(names: list[str] | None) -> list[str]:
        return [name.removeprefix(f"{role}: ") for name in names or () if name.startswith(f"{role}: ")]

    kinds = [kind for name, kind in zip(schema["features"] or (), schema["kinds"] or (), strict=True) if own([name])]
    lists = {key: own(schema[key]) for key in ("features", "left_out", "split_columns")}
    return schema | lists | {"kinds": kinds, "num_features": len(kinds)}


def joined(sides: list[Side], labelled: int | None, blank: Nodes, space: Workspace) -> Nodes:
    """Both as one table, in which a side has gaps under the other's features. `blank` has a row for each node."""
    starts = [0, len(sides[0].ids)]
    given = [(role, start, side.nodes) for role, start, side in zip(ENDS, starts, sides, strict=True) if side.nodes]
    x, column = space.temporary(np.float64, len(blank.x), sum(nodes.x.shape[1] for *_, nodes in given)), 0
    x[:] = np.nan
    for _, start, nodes in given:
        x[start : start + len(nodes.x), column : (column := column + nodes.x.shape[1])] = nodes.x

    def named(field: str) -> Any:
        return tuple(f"{role}: {name}" for role, _, nodes in given for name in getattr(nodes, field))

    kinds = [kind for *_, nodes in given for kind in nodes.kinds or ()]
    both = replace(blank, x=x, features=list(named("features")), kinds=kinds, left_out=named("left_out"))
    both = replace(both, split_columns=named("split_columns"))
    if labelled is None or (nodes := sides[labelled].nodes) is None:  # type: ignore[assignment]
        return both
    y, start = np.full((len(x), *nodes.y.shape[1:]), blank.y[0], nodes.y.dtype), starts[labelled]
    y[start : start + len(nodes.y)] = nodes.y
    split, *more = (
        parts and tuple(None if part is None else part + start for part in parts)
        for parts in (nodes.split, *nodes.more_splits)
    )
    return replace(both, y=y, classes=nodes.classes, split=split, more_splits=tuple(more))  # type: ignore[arg-type]
