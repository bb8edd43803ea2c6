"""The columns of a nodes table that say which nodes are for training, validation and testing."""

import re

import numpy as np

from thanos_gnn.harness.datasets.dataset import Split
from thanos_gnn.harness.datasets.tables.numbers import NO_VALUE
from thanos_gnn.harness.datasets.tables.table import Table, beyond_ascii, canonical, matching

SPLITS = {"": -1, "train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}
MASKS = {f"{word}_mask": part for word, part in SPLITS.items() if word}

_PART = "|".join(filter(None, SPLITS))
_NO_PART = rf"{NO_VALUE}|(?i:unused)"
_LIKE_A_MASK = re.compile(rf"(?:(?:is|in|mask)[_ .]?)?({_PART})(?:[_ .]?(?:mask|set))?")
_YES_OR_NO = {"": -1} | dict.fromkeys(("0", "0.0", "false", "no"), -1) | dict.fromkeys(("1", "1.0", "true", "yes"), 0)


def split_columns(table: Table, names: list[str], trained: list[str] | None) -> list[str]:
    """Those of `names` that hold a split. Under an unusual name, their values show that, or training found it."""
    if trained is None:
        trained = [name for name in names if _names_parts(table, name)] + _unusual_masks(table, names)
    found = [name for name in names if name == "split" or name in MASKS or name in trained]
    return sorted(found, key=lambda name: name != "split")


def _names_parts(table: Table, name: str) -> bool:
    """Most of its words name parts, and `read_splits` refuses the rest. "valid" and "test" alone may be states."""
    if table.begins_with_numbers(name) or not table.any_begins(name, f"(?i:{_PART})"):
        return False
    texts, _ = table.distinct(name)
    words = beyond_ascii(texts.filter(~matching(texts, _NO_PART)), canonical).unique()
    known = [word.lower() for word in words.filter(matching(words, f"(?i:{_PART})")).to_pylist()]
    parts = set(map(SPLITS.get, known))
    return len(parts) > 1 and 2 * len(known) > len(words) and (0 in parts or "valid" not in known)


def _unusual_masks(table: Table, names: list[str]) -> list[str]:
    """Such as is_train and is_test: columns of yes and no, for training and another part, that mark no node twice."""
    masks = {name: _looked_up(table, name, _YES_OR_NO) for name in names if _LIKE_A_MASK.fullmatch(name)}
    masks = {name: values == 0 for name, values in masks.items() if (values >= -1).all()}
    parts = set(map(_part_of, masks))
    return list(masks) if 0 in parts and len(parts) > 1 and np.sum(list(masks.values()), axis=0).max() == 1 else []


def _part_of(mask: str) -> int:
    return SPLITS[_LIKE_A_MASK.sub(r"\1", mask)] if _LIKE_A_MASK.fullmatch(mask) else -1


def read_splits(table: Table, names: list[str]) -> list[Split]:
    """One for each column of words among `names`, or else one from the masks. A part that is not given is None."""
    masks = [name for name in names if name in MASKS or (_part_of(name) >= 0 and not _names_parts(table, name))]
    columns = [_checked(table, name, SPLITS) for name in names if name not in masks]
    if columns:
        table.leave_out(masks, "another column gives the split")
        return [_split(parts, set(np.unique(parts))) for parts in columns if (parts >= 0).any()]
    parts = np.full(len(table), -1)
    for name in masks:
        marked = _checked(table, name, _YES_OR_NO) == 0
        if (twice := marked & (parts >= 0)).any():
            raise table.error(int(twice.argmax()), f"the node is in {name} and in another mask; clear one of them")
        parts[marked] = _part_of(name)
    return [_split(parts, set(map(_part_of, masks)))] if (parts >= 0).any() else []


def _split(parts: np.ndarray, given: set[int]) -> Split:
    return tuple(np.flatnonzero(parts == part) if part in given else None for part in range(3))  # type: ignore[return-value]


def _looked_up(table: Table, name: str, words: dict[str, int]) -> np.ndarray:
    """-2 for a cell that is none of the `words`."""
    texts, codes = table.distinct(name)
    values = np.array([words.get(text.lower(), -2) for text in texts.to_pylist()])
    return np.where(matching(texts, _NO_PART), -1, values)[codes]


def _checked(table: Table, name: str, words: dict[str, int]) -> np.ndarray:
    kind, cure = ("text", "train, val or test, or nothing") if words is SPLITS else ("yes or no", "true or false")
    values = _looked_up(table, name, words)
    if (values == -2).any():
        cell = table.cell(row := int(values.argmin()), name)
        raise table.error(row, f"the {name} is {cell!r:.60}; write {cure}, or name it in --ignore or --categories")
    table.use(name, "split", kind)
    return values
