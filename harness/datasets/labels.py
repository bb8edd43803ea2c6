"""Labels that are not what they were taken for, and features that give them away."""

import re

import numpy as np

from thanos_gnn.harness.datasets.dataset import Nodes
from thanos_gnn.harness.datasets.limits import MOST_CLASSES
from thanos_gnn.harness.datasets.splits import labelled
from thanos_gnn.harness.errors import UserError

_NUMBER, _FRACTION = (
    re.compile(r"\W{0,2}\d+([.,' ]\d{3})*([.,]\d*)?(e[-+]?\d+)?\W{0,2}", re.I),
    re.compile(r"[.,]\d*[1-9]"),
)
_FEW, _MANY, _NODES_A_CODE = 20, 200, 10
"""Few numbers may be grades. More may be codes, if they are not many and each has several nodes."""
_ENOUGH_NODES = 20


def mostly_alone(counts: np.ndarray) -> bool:
    """Whether values that occur so often are names and not groups. Among a few nodes, all must be alone."""
    alone, total = int((counts == 1).sum()), int(counts.sum())
    return 2 * alone > total if total >= _ENOUGH_NODES else alone == total > 2


def check_classes(classes: list[str], counts: np.ndarray, where: str) -> list[str]:
    """Refuse quantities and names. Returns a note on classes that may be quantities."""
    some = f"{len(classes):,} different values, such as {', '.join(f'{label!r:.20}' for label in classes[:3])}"
    numeric = [label for label in classes if _NUMBER.fullmatch(label)]
    are_numbers = 2 * len(numeric) > len(classes)
    fractions = are_numbers and any(map(_FRACTION.search, numeric))
    regress = "give --task regression to predict a number"
    or_regress = f", or {regress}" if are_numbers else ""
    spread = len(classes) > _MANY or len(classes) > max(_FEW, counts.sum() / _NODES_A_CODE)
    if fractions and (spread or mostly_alone(counts)):
        raise UserError(f"{where} has {some}, which look like quantities; {regress}, or --literal-labels for codes")
    if mostly_alone(counts):
        cure = "name the column that holds the classes with --label-column"
        raise UserError(f"{where} has {some}: nearly one a node; {cure}{or_regress}")
    check_count(len(classes), where, or_regress)
    doubtful = fractions or (are_numbers and len(classes) > 2 * _FEW)
    return [f"{where} has {some}, and each is read as a class; {regress}"] if doubtful else []


def check_count(classes: int, where: str, other_cure: str = "") -> None:
    if classes > MOST_CLASSES:
        raise UserError(f"{where} has {classes:,} classes, past the limit of {MOST_CLASSES:,}; group them{other_cure}")


def giveaways(nodes: Nodes) -> list[str]:
    """The features that nearly equal the label, or one of several labels, under any renaming or change of scale.

    With the nodes in the order of such a feature, the next node's label differs far less than a random node's does:
    a class under a quarter as often, and a number by under a twentieth of the squared difference.
    """
    rows, width = np.flatnonzero(labelled(nodes.y)), max(nodes.x.shape[1] * nodes.y[0].size, 1)
    rows = np.random.default_rng(0).permutation(rows)[: min(2**16, 2**23 // width)]
    if len(rows) < _ENOUGH_NODES:
        return []
    y = nodes.y[rows]
    is_number = y.ndim == 1 and y.dtype.kind == "f"

    def change(labels: np.ndarray) -> np.ndarray:
        return (np.square(np.diff(labels)) if is_number else labels[1:] != labels[:-1]).sum(0)

    chance = change(y)
    most = np.where(is_number | (chance >= 8), chance * (0.05 if is_number else 0.25), 0)
    names = nodes.features or [f"x[:, {place}]" for place in range(nodes.x.shape[1])]
    orders = np.argsort(np.ascontiguousarray(nodes.x[rows].T), kind="stable")
    return [name for name, order in zip(names, orders, strict=True) if (change(y[order]) < most).any()]
