"""A nodes table: which column is the id, the label, the split or a feature."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thanos_gnn.harness.datasets.dataset import Layout, Nodes
from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.harness.datasets.tables.features import Kind, read_feature, spread_vector
from thanos_gnn.harness.datasets.tables.files import read_table
from thanos_gnn.harness.datasets.tables.frames import Frame
from thanos_gnn.harness.datasets.tables.labels import read_classes
from thanos_gnn.harness.datasets.tables.numbers import Numbers
from thanos_gnn.harness.datasets.tables.spill import Spill
from thanos_gnn.harness.datasets.tables.split import read_splits, split_columns
from thanos_gnn.harness.datasets.tables.table import (
    Table,
    beyond_ascii,
    canonical,
    first_row,
    listing,
    matching,
    plain_name,
    plain_names,
)
from thanos_gnn.sampler.memory import runs_of

BYTES_PER_NODE = 300
"""An id in three forms, which stay in memory."""
ID_COLUMNS = ("id", "node_id", "node id", "nodeid", "node", "column 1")
ROW_NUMBERS = re.compile(r"index|level_\d|x(\.\d)?|\.\.\.\d")
"""What pandas and R call the row numbers that they wrote, once they have read them back."""


def read_nodes(
    path: Path | Frame, layout: Layout, task: str, schema: dict[str, Any] | None, spill: Spill, first_rules: bool
) -> tuple[Table, Nodes, pa.Array]:
    """The ids come apart, since they take less room so. With a `schema`, the features are the model's."""
    id_names = (plain_name(layout.id_column),) if layout.id_column else ID_COLUMNS
    label = plain_name(layout.label_column) or "label"
    needs_label = schema is None and task != "links"
    beside_label = [(name, label) for name in id_names]
    alone = [(name,) for name in id_names if layout.id_column or name != ID_COLUMNS[-1]]
    table = read_table(path, [*beside_label, *alone] if needs_label else [*alone, *beside_label], spill, first_rules)
    id_name = _check_header(table, id_names if layout.id_column or table.delimiter else (*id_names, *table.unnamed))
    if needs_label:
        table.require(label, "--label-column")
    if not len(table):
        raise table.error(-1, "no row follows the header; add a row for each node")
    require_memory(len(table) * BYTES_PER_NODE, table.path)

    ids, numbers = _read_ids(table, id_name), Numbers(table)
    y: Any = np.full(len(table), np.nan if task == "regression" else -1)
    classes: list[str] = []
    if label in table.columns and task == "links":
        table.leave_out([label], "links are learned without labels")
    elif label in table.columns and task == "regression":
        y = numbers.read(label, "label", "correct it, or use --task classes", sure=True)
        y = np.array(y)  # pyarrow's own memory cannot be written to
        table.use(label, "label", "number")
    elif label in table.columns:
        y, classes = read_classes(table, label, layout.literal_labels, schema["classes"] if schema else None)

    trained = dict(zip(schema["features"], schema["kinds"], strict=True)) if schema and schema["features"] else {}
    chosen, categories, ignored = (
        [table.require(name, f"--{option}") for name in plain_names(names) if schema is None or name in table.columns]
        for option, names in (
            ("features", layout.features),
            ("categories", layout.categories),
            ("ignore", layout.ignore),
        )
    )
    if taken := [name for name in chosen + categories if name in table.uses or name in ignored]:
        raise table.error(-1, f"the column {taken[0]!r} is the id, the label or ignored, so it cannot be a feature too")
    table.leave_out([name for name in table.unused() if name in ignored], "--ignore names it")
    named = {*trained, *chosen, *categories}
    free = [name for name in table.unused() if name not in named]
    splitting = split_columns(table, free, schema["split_columns"] if schema else None)
    splits = [] if task == "links" else read_splits(table, splitting)
    table.leave_out([name for name in splitting if name not in table.uses], "the links are split, not the nodes")
    free = [name for name in free if name not in splitting]
    _leave_out_row_numbers(table, set(free))
    if layout.features:
        table.leave_out([name for name in table.unused() if name not in chosen + categories], "not among --features")
    before = set(schema["left_out"] if schema else ())
    candidates = table.unused()
    table.leave_out([name for name in candidates if name in before], "training left it out")

    known = dict.fromkeys(categories, Kind(type="category")) | trained
    features = _read_features(numbers, known, chosen, layout.date_format)
    numbers.check()
    names = _in_order_of_training(table, list(features), trained, schema)
    x = spill.space.temporary(np.float64, len(table), len(names))
    for rows in runs_of(x) if names else ():
        np.stack([features[name][0][rows] for name in names], axis=1, out=x[rows])
        spill.space.release()
    left_out = tuple(name for name in candidates if name in table.uses and name not in features)
    nodes = Nodes(
        x,
        y,
        splits[0] if splits else None,
        classes,
        names,
        kinds=[features[name][1] for name in names],
        more_splits=tuple(splits[1:]),
        left_out=left_out,
        split_columns=tuple(splitting),
    )
    return table, nodes, ids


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


def _leave_out_row_numbers(table: Table, free: set[str]) -> None:
    """They come before all other columns or, in a Parquet file from pandas, have no name and come last."""
    leading = True
    for name in table.columns:
        unnamed = name in table.unnamed
        leading = leading and (unnamed or bool(ROW_NUMBERS.fullmatch(name)))
        if name not in free:
            continue
        if (unnamed and (leading or not table.delimiter)) or (leading and _numbers_rows(table, name)):
            table.leave_out([name], "it holds row numbers")
        elif unnamed:
            texts, codes = table.distinct(name)
            row = first_row(~matching(texts, ""), codes)
            raise table.error(row, f"{name} holds {table.cell(row, name)!r:.60} but has no name; name it or delete it")


def _numbers_rows(table: Table, name: str) -> bool:
    """Whole numbers, each once. X may be a measurement too, above all beside a Y, so more is asked of it."""
    texts, _ = table.distinct(name)
    if len(texts) < len(table) or not matching(texts, r"\d{1,18}").all():
        return False
    values = texts.cast(pa.int64()).to_numpy()
    if name[0] == "x" and "y" in table.columns:
        return values[0] <= 1 and bool((np.diff(values) == 1).all())
    return name[0] != "x" or values.max() <= len(values) or (values[0] <= 1 and bool((np.diff(values) > 0).all()))


def _read_features(
    numbers: Numbers, known: dict[str, Kind], chosen: list[str], date_format: str
) -> dict[str, tuple[np.ndarray, Kind]]:
    table, features = numbers.table, {}
    for column in table.unused():
        for name in [column] if column in known else spread_vector(table, column):
            if feature := read_feature(numbers, name, known.get(name), date_format, name in chosen):
                values, kind = feature
                features[name] = table.spill.floats(values), kind
                gaps = int(np.isnan(values).sum())
                described = f"{len(kind['categories']):,} categories" if "categories" in kind else kind["type"]
                table.use(name, "feature", described + (f", {gaps:,} missing" if gaps else ""))
    return features


def _in_order_of_training(
    table: Table, names: list[str], trained: dict[str, Kind], schema: dict[str, Any] | None
) -> list[str]:
    if schema is None or (schema["num_features"] and not trained):  # an .npz has no names, so places must do
        return names
    if missing := trained.keys() - set(names):
        raise table.error(-1, f"the model needs the feature {min(missing)!r}; add that column")
    if extra := set(names) - trained.keys():
        raise table.error(-1, f"the model has no feature {min(extra)!r}; delete that column, or name it in --ignore")
    return list(trained)
