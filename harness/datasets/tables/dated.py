"""A table of labels as of a date, with an id, a time and a label in each row."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from thanos_gnn.harness.datasets.dataset import ENDS, Dated, Layout, Source
from thanos_gnn.harness.datasets.tables.edges import column_of
from thanos_gnn.harness.datasets.tables.ids import places_in
from thanos_gnn.harness.datasets.tables.nodes import open_by_id, read_labels
from thanos_gnn.harness.datasets.tables.numbers import Numbers
from thanos_gnn.harness.datasets.tables.table import Table, beyond_ascii, canonical, first_row, listing, plain_names
from thanos_gnn.harness.datasets.tables.times import likely_times, read_times

_FAR = 10
"""So many times the edges' span after their last, labels are surely in other units."""
_CURE = "use the edges' units"


def with_labels(
    source: Source, ids: pa.Array, edges: Table, path: Path, layout: Layout, task: str, schema: dict[str, Any] | None
) -> tuple[Table, Source]:
    """The labels and the split of its `nodes` are then those of the rows."""
    if source.times is None or source.clock is None:
        raise edges.error(-1, "--labels needs the time of each edge; name that column with --time-column")
    ends = [column_of(edges, role) for role in ENDS]
    table, id_name = open_by_id(path, layout, ends, True, edges.spill)
    if not layout.id_column and len(names := [name for name in ("id", *ends) if name in table.columns]) > 1:
        raise table.error(-1, f"a label is of one node, which may be any of {listing(names)}; name it with --id-column")
    nodes = _nodes_of(table, id_name, ends, ids, source.num_sources)

    ignored = plain_names(layout.ignore)
    same = [source.clock["column"]] if source.clock["column"] in table.unused() else []
    if len(names := same or likely_times(table, layout, ignored)) != 1:
        problem = f"the time may be any of {listing(names)}" if names else "there is no column of times"
        raise table.error(-1, f"{problem}; call the one that says when each label is to be predicted 'time'")
    times, _ = read_times(table, names[0], layout.date_format, source.clock)
    _check_units(table, names[0], times, source.times)

    numbers = Numbers(table)
    rows = read_labels(numbers, replace(layout, features="", categories=""), task, schema)
    numbers.check()
    table.leave_out(table.unused(), "a label has no features of its own")
    labels: dict[str, Any] = {name: getattr(rows, name) for name in ("y", "classes", "split", "more_splits")}
    labels["split_columns"] = source.nodes.split_columns + rows.split_columns
    answered = source.answered
    if source.num_sources is not None:
        answered = [ENDS[side] for side in np.unique(nodes >= source.num_sources).astype(int)]
    return table, replace(source, nodes=replace(source.nodes, **labels), dated=Dated(nodes, times), answered=answered)


def _nodes_of(table: Table, name: str, ends: list[str], ids: pa.Array, num_sources: int | None) -> np.ndarray:
    """With two sides, a column that is called like one of the `ends` is of that side. Else the ids must show it."""
    texts, codes = table.distinct(name)
    texts, keys = beyond_ascii(texts, canonical), beyond_ascii(ids, canonical)
    places = places_in(texts, keys[:num_sources])
    if num_sources is not None:
        as_target = places_in(texts, keys[num_sources:])
        as_target = np.where(as_target < 0, -1, as_target + num_sources)
        if name in ends:
            places = places if name == ends[0] else as_target
        elif (both := (places >= 0) & (as_target >= 0)).any():
            node = table.cell(row := first_row(both, codes), name)
            raise table.error(row, f"{node!r:.60} is an id on both sides; call this column {ends[0]!r} or {ends[1]!r}")
        else:
            places = np.maximum(places, as_target)
    if (places < 0).any():
        node = table.cell(row := first_row(places < 0, codes), name)
        raise table.error(row, f"{node!r:.60} is in no edge or table of nodes; correct it, or delete the row")
    table.use(name, "id", "text")
    return places[codes].astype(np.int64)


def _check_units(table: Table, name: str, times: np.ndarray, of_edges: np.ndarray) -> None:
    """Labels in milliseconds would see every edge in seconds, the future too."""
    if not len(of_edges):
        return
    first, last = of_edges.min(), of_edges.max()
    if times.max() <= first:
        raise table.error(0, f"the time {table.cell(0, name)!r:.60} and all others lie before every edge; {_CURE}")
    if last > first and (is_far := times > last + _FAR * (last - first)).any():
        cell = table.cell(row := int(is_far.argmax()), name)
        raise table.error(row, f"the time {cell!r:.60} lies far after every edge; {_CURE}")
