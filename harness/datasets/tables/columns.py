"""Which of a table's remaining columns are features, by the same rules for nodes and for edges."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from thanos_gnn.harness.datasets.dataset import Layout, Nodes
from thanos_gnn.harness.datasets.tables.features import Kind, read_feature, spread_vector, spread_words
from thanos_gnn.harness.datasets.tables.numbers import Numbers
from thanos_gnn.harness.datasets.tables.table import Table, first_row, matching, plain_names
from thanos_gnn.sampler.memory import runs_of

LISTS = ("features", "categories", "ignore")
"""The options that name columns, which may be those of any table."""
ROW_NUMBERS = re.compile(r"index|level_\d|x(\.\d)?|\.\.\.\d")
"""What pandas and R call the row numbers that they wrote, once they have read them back."""


def free_columns(table: Table, layout: Layout, schema: dict[str, Any] | None) -> list[str]:
    """Leave out what `--ignore` names. Returns the unused columns that nobody has named as features."""
    chosen, categories, ignored = (_named(table, layout, option) for option in LISTS)
    if taken := [name for name in chosen + categories if name in table.uses or name in ignored]:
        problem = f"the column {taken[0]!r} is the id, the label or ignored, so it cannot be a feature too"
        raise table.error(-1, problem)
    table.leave_out([name for name in table.unused() if name in ignored], "--ignore names it")
    return [name for name in table.unused() if name not in {*_trained(schema), *chosen, *categories}]


def read_features(numbers: Numbers, layout: Layout, schema: dict[str, Any] | None) -> Nodes:
    """All columns that are still unused, with no label. With a `schema`, the features are the model's."""
    table, trained = numbers.table, _trained(schema)
    chosen, categories, _ = (_named(table, layout, option) for option in LISTS)
    _leave_out_row_numbers(table, set(table.unused()) - {*trained, *chosen, *categories})
    if layout.features:
        table.leave_out([name for name in table.unused() if name not in chosen + categories], "not among --features")
    before = set(schema["left_out"] if schema else ())
    candidates = table.unused()
    table.leave_out([name for name in candidates if name in before], "training left it out")

    known, features = dict.fromkeys(categories, Kind(type="category")) | trained, {}
    for column in table.unused():
        names = None if column in trained else spread_words(table, column, list(trained) if schema else None)
        for name in names or ([column] if column in known else spread_vector(table, column)):
            if feature := read_feature(numbers, name, known.get(name), layout.date_format, name in chosen):
                values, kind = feature
                features[name] = table.spill.floats(values), kind
                gaps = int(np.isnan(values).sum())
                described = f"{len(kind['categories']):,} categories" if "categories" in kind else kind["type"]
                table.use(name, "feature", described + (f", {gaps:,} missing" if gaps else ""))
    numbers.check()

    names = _in_order_of_training(table, list(features), trained, schema)
    x = table.spill.space.temporary(np.float64, len(table), len(names))
    for rows in runs_of(x) if names else ():
        np.stack([features[name][0][rows] for name in names], axis=1, out=x[rows])
        table.spill.space.release()
    left_out = tuple(name for name in candidates if name in table.uses and name not in features)
    kinds = [features[name][1] for name in names]
    return Nodes(x, np.empty(0), features=names, kinds=kinds, left_out=left_out)


def _named(table: Table, layout: Layout, option: str) -> list[str]:
    return [name for name in plain_names(getattr(layout, option)) if name in table.columns]


def _trained(schema: dict[str, Any] | None) -> dict[str, Kind]:
    return dict(zip(schema["features"], schema["kinds"], strict=True)) if schema and schema["features"] else {}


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
