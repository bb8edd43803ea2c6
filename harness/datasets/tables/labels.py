"""A nodes table's labels."""

import re
import unicodedata

import numpy as np

from thanos_gnn.harness.datasets.labels import check_classes, check_count
from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.harness.datasets.tables.numbers import GAP, NO_VALUE, UNKNOWN
from thanos_gnn.harness.datasets.tables.table import Table, canonical, first_row, listing

WORDS_FOR_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "-1"}
"""A class with such a name gets a note."""

_NO_LABEL = rf"{NO_VALUE}|(?i:unk|nil|undefined|(?:not|no)[ _-]?(?:label|labell?ed|known))"
"""Beside numbers or booleans."""
_ONE_HOT = r"(?:0|1|true|false)(?:\|(?:0|1|true|false)){2,}"
_NUMBER, _WITH_POINT = re.compile(r"[+-]?\d+(?:[.,]\d+)?"), re.compile(r"(-?\d+)\.0+")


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
    groups = [[word for part in canonical(label).split("|") if (word := part.strip())] for label in labels]
    found = {word for group in groups for word in group}
    known = found if literal else set(trained or ())
    same = _same_numbers(found, known)
    groups, found = (
        [[same.get(word, word) for word in group] for group in groups],
        (found - same.keys()) | {*same.values()},
    )
    gaps = _words_for_no_label(found | known) & (found - known)
    if trained is None and len(found - gaps) < 2:
        gaps = set()
    if gaps:
        count = np.array([not gaps.isdisjoint(group) for group in groups])[codes].sum()
        table.note(
            f"{listing(sorted(gaps))} in {name!r} is read as unlabelled, {count:,} times; --literal-labels keeps it"
        )
    groups, classes = [[word for word in group if word not in gaps] for group in groups], sorted(found - gaps)
    numbers, where = {word: number for number, word in enumerate(classes)}, f"{table.path}: the column {name!r}"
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
            row[[numbers[word] for word in group] or slice(None)] = 1 if group else -1
        y = hot[codes]

    def first_with(label: str) -> int:
        return first_row(np.array([label in group for group in groups]), codes)

    if trained is None and not literal and (lone := _lone_word(classes)):
        cure = "leave such cells empty, or give --literal-labels if it is a class"
        raise table.error(first_with(lone), f"{lone!r:.60} is the only word in {name!r}, and may mean no label; {cure}")
    if doubt := _doubt(classes):
        table.note(f"{doubt[0]!r:.60} is read as a class; {doubt[1]}", first_with(doubt[0]))
    table.use(name, "label", "classes" if y.ndim == 1 else "several classes")
    return y, classes


def _same_numbers(found: set[str], known: set[str]) -> dict[str, str]:
    """1 for 1.0, where the two meet, as they do once pandas has seen a gap in some of the rows."""
    pointed = filter(None, map(_WITH_POINT.fullmatch, found - known))
    return {label[0]: label[1] for label in pointed if label[1] in found or label[1] in known}


def _words_for_no_label(labels: set[str]) -> set[str]:
    """None is a class beside Mild, but not beside numbers or booleans. Nor is -1, unless it may end a scale."""
    others = {label for label in labels if not re.fullmatch(_NO_LABEL, label)}
    if {label.lower() for label in others} == {"true", "false"}:
        return labels - others
    if not all(map(_NUMBER.fullmatch, others)):
        return {label for label in labels if re.fullmatch(f"{GAP}|{UNKNOWN}", label)}
    values = {label: float(label.replace(",", ".")) for label in others}
    negative = {label for label, value in values.items() if value < 0}
    if {values[label] for label in negative} == {-1} and max(values.values()) > 1:
        others -= negative
    return labels - others


def _lone_word(classes: list[str]) -> str | None:
    """The one class with no digit, beside two or more that are all numbers."""
    numbers = set(filter(_NUMBER.fullmatch, classes))
    words = [label for label in classes if label not in numbers and not re.fullmatch(_NO_LABEL, label)]
    return words[0] if len(numbers) > 1 and len(words) == 1 and not re.search(r"\d", words[0]) else None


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
