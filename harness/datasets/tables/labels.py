"""A nodes table's labels, and its split."""

import re
import unicodedata

import numpy as np

from thanos_gnn.harness.datasets.dataset import Split
from thanos_gnn.harness.datasets.labels import check_classes, check_count
from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.harness.datasets.tables.numbers import GAP
from thanos_gnn.harness.datasets.tables.table import Table, canonical, first_row, listing

SPLITS = {"": -1, "train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}
MASKS = {f"{word}_mask": part for word, part in SPLITS.items() if word}
WORDS_FOR_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "-1"}
"""A class with such a name gets a note."""

_ONE_HOT = r"(?:0|1|true|false)(?:\|(?:0|1|true|false)){2,}"
_YES_OR_NO = {"": -1} | dict.fromkeys(("0", "0.0", "false", "no"), -1) | dict.fromkeys(("1", "1.0", "true", "yes"), 0)


def read_classes(table: Table, name: str, literal: bool, trained: list[str] | None) -> tuple[np.ndarray, list[str]]:
    """`y` and the sorted classes. One `|` anywhere makes the task multi-label.

    Words for a missing value are no classes, unless they are among the `trained` ones. `literal` ones all are.
    """
    texts, codes = table.distinct(name)
    labels = texts.to_pylist()
    filled = list(filter(None, labels))
    if filled and all(re.fullmatch(_ONE_HOT, label) for label in filled):
        raise table.error(
            -1, f"the column {name!r} holds lists of 0 and 1; list the names of each node's classes instead"
        )
    groups = [[own for part in canonical(label).split("|") if (own := part.strip())] for label in labels]
    found = {own for group in groups for own in group}
    gaps = set() if literal else {own for own in found - set(trained or ()) if re.fullmatch(GAP, own)}
    if trained is None and len(found - gaps) < 2:
        gaps = set()
    if gaps:
        count = np.array([not gaps.isdisjoint(group) for group in groups])[codes].sum()
        table.note(
            f"{listing(sorted(gaps))} in {name!r} is read as unlabelled, {count:,} times; --literal-labels keeps it"
        )
    groups, classes = [[own for own in group if own not in gaps] for group in groups], sorted(found - gaps)
    numbers, where = {own: number for number, own in enumerate(classes)}, f"{table.path}: the column {name!r}"
    if not (classes and any("|" in label for label in labels)):
        y = np.array([numbers[group[0]] if group else -1 for group in groups])[codes]
        if literal:
            check_count(len(classes), where)
        elif trained is None:
            table.notes += check_classes(classes, np.bincount(y + 1)[1:], where)
    else:
        check_count(len(classes), where)
        require_memory(8 * len(codes) * len(classes), f"{table.path}, with {len(classes):,} classes,")
        hot = np.zeros((len(groups), len(classes)), np.float32)
        for row, group in zip(hot, groups, strict=True):
            row[[numbers[own] for own in group] or slice(None)] = 1 if group else -1
        y = hot[codes]
    if doubt := _doubt(classes):
        first = first_row(np.array([doubt[0] in group for group in groups]), codes)
        table.note(f"{doubt[0]!r:.60} is read as a class; {doubt[1]}", first)
    table.use(name, "label", "classes" if y.ndim == 1 else "several classes")
    return y, classes


def _doubt(classes: list[str]) -> tuple[str, str] | None:
    """A class that may be a slip, and the cure. A label may be any text, so this is no error."""
    spellings: dict[str, str] = {}
    for name in classes:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".,;:\0").removesuffix(".0")
        if plain in WORDS_FOR_MISSING:
            return name, "leave the cell empty if the node has no label"
        if (other := spellings.setdefault(plain, name)) != name:
            return name, f"spell it {other!r:.60} if the two are the same"
    return None


def read_split(table: Table, names: list[str]) -> Split | None:
    """From the column "split" or else from masks, among the columns `names`. A part without a mask is None."""
    masks = [name for name in names if name in MASKS]
    if "split" in names:
        parts = _looked_up(table, "split", SPLITS, "write train, val or test, or nothing")
        table.leave_out(masks, "the column 'split' gives the split")
        given = {0, 1, 2}
    else:
        parts, given = np.full(len(table), -1), {MASKS[name] for name in masks}
        for name in masks:
            marked = _looked_up(table, name, _YES_OR_NO, "write true or false") == 0
            if (twice := marked & (parts >= 0)).any():
                raise table.error(int(twice.argmax()), f"the node is in {name} and in another mask; clear one of them")
            parts[marked] = MASKS[name]
    train, val, test = (np.flatnonzero(parts == part) if part in given else None for part in range(3))
    return (train, val, test) if (parts >= 0).any() else None  # type: ignore[return-value]


def _looked_up(table: Table, name: str, words: dict[str, int], cure: str) -> np.ndarray:
    texts, codes = table.distinct(name)
    cells = ("" if re.fullmatch(GAP, text) else text.lower() for text in texts.to_pylist())
    values = np.array([words.get(cell, -2) for cell in cells])[codes]
    if (values == -2).any():
        row = int(values.argmin())
        raise table.error(row, f"the {name} is {table.cell(row, name)!r:.60}; {cure}, or name it in --ignore")
    table.use(name, "split", "text" if words is SPLITS else "yes or no")
    return values
