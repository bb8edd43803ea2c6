"""The columns of a nodes table that say which nodes are for training, validation and testing."""

import re
from collections.abc import Collection

import numpy as np

from thanos_gnn.harness.datasets.dataset import Split
from thanos_gnn.harness.datasets.tables.numbers import NO_VALUE
from thanos_gnn.harness.datasets.tables.table import Table, beyond_ascii, canonical, matching

SPLITS = {"": -1, "train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}
MASKS = {f"{word}_mask": part for word, part in SPLITS.items() if word}

_PART = "|".join(filter(None, SPLITS))
_HELD_OUT = ("holdout", "dev")
"""Words for testing or, if another word has that, for validation. They have other meanings too."""
_NO_PART = rf"{NO_VALUE}|(?i:unused)"
_LIKE_A_MASK = re.compile(rf"(?:(?:is|in|mask)[_ .]?)?({_PART}|{'|'.join(_HELD_OUT)})(?:[_ .]?(?:mask|set))?")
_MAY_BE_FACTS = ("train", "training", "in_training", "in training")
"""Alone, such a column may say how someone travels, or that they are a trainee."""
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
    if 0 in parts and len(known) < len(words) == len(known) + matching(words, f"(?i:{'|'.join(_HELD_OUT)})").sum():
        return True
    return len(parts) > 1 and 2 * len(known) > len(words) and (0 in parts or "valid" not in known)


def _parts(words: Collection[str]) -> dict[str, int]:
    """`SPLITS`, and the part that is left for each of `_HELD_OUT` among the `words`."""
    left = [part for part in (2, 1) if part not in map(SPLITS.get, words)]
    return SPLITS | dict(zip((word for word in _HELD_OUT if word in words), left, strict=False))


def _unusual_masks(table: Table, names: list[str]) -> list[str]:
    """Such as is_train and is_test: columns of yes and no, one of them for training, that mark no node twice."""
    masks = {name: _looked_up(table, name, _YES_OR_NO) for name in names if _LIKE_A_MASK.fullmatch(name)}
    masks = {name: values == 0 for name, values in masks.items() if (values >= -1).all()}
    for tried in (masks, [name for name in masks if _word_of(name) in SPLITS]):  # is_dev may mark developers
        parts = _parts_of_masks(tried)
        plain = len(set(parts.values())) > 1 or any(
            name not in _MAY_BE_FACTS and not masks[name].all() for name in parts
        )
        if 0 in parts.values() and plain and np.sum([masks[name] for name in parts], axis=0).max() == 1:
            return list(parts)
    return []


def _word_of(mask: str) -> str:
    return found[1] if (found := _LIKE_A_MASK.fullmatch(mask)) else ""


def _parts_of_masks(masks: Collection[str]) -> dict[str, int]:
    parts = _parts(list(map(_word_of, masks)))
    return {name: parts[_word_of(name)] for name in masks if _word_of(name) in parts}


def read_splits(table: Table, names: list[str]) -> list[Split]:
    """One for each column of words among `names`, or else one from the masks. A part that is not given is None."""
    masks = [
        name for name in names if name in MASKS or (_LIKE_A_MASK.fullmatch(name) and not _names_parts(table, name))
    ]
    columns = [_checked(table, name, _words_in(table, name)) for name in names if name not in masks]
    if columns:
        table.leave_out(masks, "another column gives the split")
        return [_split(parts, set(np.unique(parts))) for parts in columns if (parts >= 0).any()]
    parts, part_of = np.full(len(table), -1), _parts_of_masks(masks)
    for name, part in part_of.items():
        marked = _checked(table, name, _YES_OR_NO) == 0
        if (twice := marked & (parts >= 0)).any():
            raise table.error(int(twice.argmax()), f"the node is in {name} and in another mask; clear one of them")
        parts[marked] = part
    return [_split(parts, set(part_of.values()))] if (parts >= 0).any() else []


def _words_in(table: Table, name: str) -> dict[str, int]:
    parts = _parts({text.lower() for text in table.distinct(name)[0].to_pylist()})
    for word in filter(parts.__contains__, _HELD_OUT):
        table.note(f"{word!r} in {name!r} is read as {'val' if parts[word] == 1 else 'test'}")
    return parts


def _split(parts: np.ndarray, given: set[int]) -> Split:
    return tuple(np.flatnonzero(parts == part) if part in given else None for part in range(3))  # type: ignore[return-value]


def _looked_up(table: Table, name: str, words: dict[str, int]) -> np.ndarray:
    """-2 for a cell that is none of the `words`."""
    texts, codes = table.distinct(name)
    values = np.array([words.get(text.lower(), -2) for text in texts.to_pylist()])
    return np.where(matching(texts, _NO_PART), -1, values)[codes]


def _checked(table: Table, name: str, words: dict[str, int]) -> np.ndarray:
    kind, cure = ("yes or no", "true or false") if words is _YES_OR_NO else ("text", "train, val or test, or nothing")
    values = _looked_up(table, name, words)
    if (values == -2).any():
        cell = table.cell(row := int(values.argmin()), name)
        raise table.error(row, f"the {name} is {cell!r:.60}; write {cure}, or name it in --ignore or --categories")
    table.use(name, "split", kind)
    return values
