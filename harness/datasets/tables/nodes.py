"""A nodes table: which column is the id, the label, the split or a feature."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thanos_gnn.harness.datasets.dataset import Layout, Nodes
from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.harness.datasets.tables.columns import free_columns, read_features
from thanos_gnn.harness.datasets.tables.files import read_table
from thanos_gnn.harness.datasets.tables.frames import Frame
from thanos_gnn.harness.datasets.tables.labels import read_classes
from thanos_gnn.harness.datasets.tables.numbers import Numbers
from thanos_gnn.harness.datasets.tables.spill import Spill
from thanos_gnn.harness.datasets.tables.split import read_splits, split_columns
from thanos_gnn.harness.datasets.tables.table import Table, beyond_ascii, canonical, listing, plain_name

BYTES_PER_NODE = 300
"""An id in three forms, which stay in memory."""
ID_COLUMNS = ("id", "node_id", "node id", "nodeid", "node", "column 1")
_NOT_OF_NODES = {
    "links": ("links are learned without labels", "the links are split, not the nodes"),
    "dated": ("the labels are those of --labels", "the rows of --labels are split, not the nodes"),
}
"""What may be learned in place of the nodes' labels, and why their label and their split are then left out."""


def read_nodes(
    path: Path | Frame,
    layout: Layout,
    task: str,
    schema: dict[str, Any] | None,
    spill: Spill,
    first_rules: bool,
    end: str | None = None,
) -> tuple[Table, Nodes, pa.Array]:
    """The ids come apart, since they take less room so. With a `schema`, the features are the model's.

    The table of one side needs no label, and its ids may have the name of that `end` of the edges.
    """
    needs_label = schema is None and task not in _NOT_OF_NODES and end is None
    table, id_name = open_by_id(path, layout, [end] if end else [], needs_label, spill, first_rules)
    require_memory(len(table) * BYTES_PER_NODE, table.path)
    ids, numbers = _read_ids(table, id_name), Numbers(table)
    labelled = read_labels(numbers, layout, task, schema)
    found = read_features(numbers, layout, schema)
    nodes = replace(labelled, x=found.x, features=found.features, kinds=found.kinds, left_out=found.left_out)
    return table, nodes, ids


def open_by_id(
    path: Path | Frame, layout: Layout, ends: list[str], needs_label: bool, spill: Spill, first_rules: bool = False
) -> tuple[Table, str]:
    """With the name of its ids, which may be that of one of the edges' `ends`."""
    own = [name for name in ends if not name.startswith("column ")]
    id_names = (plain_name(layout.id_column), *own) if layout.id_column else (*own, *ID_COLUMNS)
    label = plain_name(layout.label_column) or "label"
    beside_label = [(name, label) for name in id_names]
    alone = [(name,) for name in id_names if layout.id_column or name != ID_COLUMNS[-1]]
    table = read_table(path, [*beside_label, *alone] if needs_label else [*alone, *beside_label], spill, first_rules)
    id_name = _check_header(table, id_names if layout.id_column or table.delimiter else (*id_names, *table.unnamed))
    if needs_label:
        table.require(label, "--label-column")
    if not len(table):
        raise table.error(-1, "no row follows the header; add a row for each node")
    return table, id_name


def read_labels(numbers: Numbers, layout: Layout, task: str, schema: dict[str, Any] | None) -> Nodes:
    """Each row's label and part of the split, with no features."""
    table, label = numbers.table, plain_name(layout.label_column) or "label"
    no_label, no_split = _NOT_OF_NODES.get(task, ("", ""))
    y: Any = np.full(len(table), np.nan if task == "regression" else -1)
    classes: list[str] = []
    if label in table.columns and no_label:
        table.leave_out([label], no_label)
    elif label in table.columns and task == "regression":
        y = numbers.read(label, "label", "correct it, or use --task classes", sure=True)
        y = np.array(y)  # pyarrow's own memory cannot be written to
        table.use(label, "label", "number")
    elif label in table.columns:
        y, classes = read_classes(table, label, layout.literal_labels, schema["classes"] if schema else None)

    splitting = split_columns(table, free_columns(table, layout, schema), schema["split_columns"] if schema else None)
    split, *more = ([] if no_split else read_splits(table, splitting)) or [None]  # type: ignore[list-item]
    table.leave_out([name for name in splitting if name not in table.uses], no_split)
    return Nodes(np.empty((len(table), 0)), y, split, classes, more_splits=tuple(more), split_columns=tuple(splitting))


def _check_header(table: Table, id_names: tuple[str, ...]) -> str:
    """Returns the name of the id column."""
    if not table.has_header:
        found = listing(table.cell(0, name) for name in table.columns)
        raise table.error(
            -1, f"found {found}, but no column {id_names[0]!r}; start the file with a header, and give --id-column"
        )
    return table.require(next((name for name in id_names if name in table.columns), id_names[0]), "--id-column")


def _read_ids(table: Table, name: str) -> pa.Array:
    ids = table.texts(name)
    if (row := pc.index(ids, "").as_py()) >= 0:
        raise table.error(row, "the id is empty; give the node an id, or delete the row")
    keys = beyond_ascii(ids, canonical)
    first = pc.index_in(keys, keys).to_numpy()
    if (repeated := first != np.arange(len(ids))).any():
        row = int(repeated.argmax())
        earlier = table.where(int(first[row]))
        raise table.error(row, f"the id {ids[row].as_py()!r:.60} is also on {earlier}; give each node one row")
    table.use(name, "id", "text")
    return ids
