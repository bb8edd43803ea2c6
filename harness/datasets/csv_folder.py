"""A user's own graph, as a folder with `nodes.csv` and `edges.csv`."""

import sys
import unicodedata
from array import array
from pathlib import Path
from typing import Any

import numpy as np

from thanos_gnn.harness.datasets.csv_numbers import Numbers
from thanos_gnn.harness.datasets.csv_table import Block, Table, canonical
from thanos_gnn.harness.datasets.dataset import Nodes, Source, Split
from thanos_gnn.harness.datasets.edges import BYTES_PER_EDGE
from thanos_gnn.harness.datasets.memory import require_memory
from thanos_gnn.harness.errors import UserError

BYTES_PER_NODE, BYTES_PER_FEATURE = 300, 12  # an id in a dict; a value as float64 and then as float32
ENDS = ("source", "target")
SPLITS = {"": -1, "train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "testing": 2}
WORDS_FOR_TOTAL = {"total", "totals", "grand total", "sum", "average"}
WORDS_FOR_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "-1"}


def read_csv_folder(folder: Path, schema: dict[str, Any] | None) -> Source:
    for file in ("nodes.csv", "edges.csv"):
        if not (folder / file).is_file():
            raise UserError(f"{folder} has no {file}; a graph's folder needs nodes.csv and edges.csv")
    nodes = Table(folder / "nodes.csv", ("id",) if schema else ("id", "label"))
    edges = Table(folder / "edges.csv", ENDS)
    if extra := [name for name in edges.columns if name not in ENDS]:
        raise edges.error(
            edges.header_line,
            f"the column {extra[0]!r:.60} would not be used, as edges carry no weights or features; "
            "keep only 'source' and 'target'",
        )
    features = _feature_names(nodes, schema)
    node_bytes = nodes.estimated_rows() * (BYTES_PER_NODE + BYTES_PER_FEATURE * len(features))
    require_memory(node_bytes + edges.estimated_rows() * BYTES_PER_EDGE, folder)
    numbers, described, last_line = _read_nodes(nodes, features)
    ends = _read_edges(edges, numbers)
    last = next(reversed(numbers))
    if last.lower().rstrip(":") in WORDS_FOR_TOTAL and numbers[last] not in ends:
        raise nodes.error(last_line, f"{last!r} looks like a row of totals; delete it, or move it up if it is a node")
    if not ends.size:
        print(f"{edges.path} lists no edges, so each node is judged by its own features", file=sys.stderr)
    return Source(ends, described)


def _feature_names(table: Table, schema: dict[str, Any] | None) -> list[str]:
    """In the order of the model's features, if there is a model and they had names."""
    names = [name for name in table.columns if name not in ("id", "label", "split")]
    if not names:
        raise table.error(table.header_line, "there are no features; add at least one column of numbers")
    trained = (schema and schema["features"]) or names
    if missing := set(trained) - set(names):
        raise table.error(table.header_line, f"the model needs the feature {min(missing)!r}; add that column")
    if extra := set(names) - set(trained):
        raise table.error(table.header_line, f"the model has no feature {min(extra)!r}; delete that column")
    return trained


def _read_nodes(table: Table, features: list[str]) -> tuple[dict[str, int], Nodes, int]:
    """The number of each canonical id, the nodes in the order of the file, and the last one's line."""
    numbers: dict[str, int] = {}
    ids: list[str] = []
    labels: list[str] = []
    lines, parts, values = array("q"), array("b"), array("d")
    reader = Numbers(table, features)
    for block in table.blocks():
        columns = (_texts(table, block, name) for name in ("id", "label", "split"))
        for line, node, label, part in zip(block.lines, *columns, strict=True):
            if not node:
                raise table.error(line, "the id is empty; give the node an id, or delete the row")
            if (key := canonical(node)) in numbers:
                raise table.error(
                    line,
                    f"the id {node!r:.60} is also on line {lines[numbers[key]]}; give each node one row",
                )
            if part.lower() not in SPLITS:
                raise table.error(line, f"the split is {part!r:.60}; write train, val or test, or nothing")
            numbers[key] = len(ids)
            ids.append(node)
            lines.append(line)
            labels.append(sys.intern(label))
            parts.append(SPLITS[part.lower()])
        values.frombytes(reader.read(block).tobytes())
    reader.check()
    if not numbers:
        raise table.error(table.header_line, "no row follows the header; add a row for each node")
    x = np.frombuffer(values).reshape(len(numbers), -1)
    y, classes = _encode(table, labels, lines)
    return numbers, Nodes(x, y, _split(np.frombuffer(parts, np.int8)), classes, features, ids), lines[-1]


def _texts(table: Table, block: Block, name: str) -> list[str]:
    if name not in table.columns:
        return [""] * len(block.lines)
    return [cell.strip() for cell in block.cells[:, table.columns[name]]]


def _split(parts: np.ndarray) -> Split | None:
    train, val, test = (np.flatnonzero(parts == part) for part in range(3))
    return (train, val, test) if (parts >= 0).any() else None


def _encode(table: Table, labels: list[str], lines: array) -> tuple[np.ndarray, list[str]]:
    """`y` and the sorted classes. One `|` anywhere makes the task multi-label."""
    names = {
        label: [name for part in canonical(label).split("|") if (name := part.strip())]
        for label in dict.fromkeys(labels)
    }
    classes = sorted({name for group in names.values() for name in group})
    if doubt := _doubt(classes):
        line = next(line for line, label in zip(lines, labels, strict=True) if doubt[0] in names[label])
        print(f"{table.path}, line {line}: {doubt[0]!r:.60} is read as a class; {doubt[1]}", file=sys.stderr)
    numbers = {name: number for number, name in enumerate(classes)}
    if not (classes and any("|" in label for label in names)):
        return np.array([numbers[names[label][0]] if names[label] else -1 for label in labels]), classes
    require_memory(4 * len(labels) * len(classes), f"{table.path}, with {len(classes):,} classes,")
    y = np.zeros((len(labels), len(classes)), np.float32)
    for row, label in zip(y, labels, strict=True):
        if names[label]:
            row[[numbers[name] for name in names[label]]] = 1
        else:
            row[:] = -1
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


def _read_edges(table: Table, numbers: dict[str, int]) -> np.ndarray:
    # A large dict waits on memory for each id. Looking up a block's 64-bit hashes in an array takes a
    # third of the time, and leaves the dict the few ids that lost their slot or are spelled otherwise.
    hashes = np.fromiter(map(hash, numbers), np.int64, len(numbers))
    slots = np.zeros(8 * len(numbers), np.intc)
    slots[hashes % len(slots)] = np.arange(len(numbers))
    ends = array("i")
    for block in table.blocks():
        cells = block.cells[:, [table.columns[name] for name in ENDS]].ravel().tolist()
        wanted = np.fromiter(map(hash, cells), np.int64, len(cells))
        found = slots[wanted % len(slots)]
        for at in np.flatnonzero(hashes[found] != wanted).tolist():
            node = canonical(cells[at].strip())
            if node not in numbers:
                problem = f"{node!r:.60} is not an id in nodes.csv; add it there" if node else "is empty; fill it in"
                raise table.error(block.lines[at // 2], f"the {ENDS[at % 2]} {problem}, or delete the edge")
            found[at] = numbers[node]
        ends.frombytes(found.tobytes())
    return np.frombuffer(ends, np.intc).reshape(-1, 2).T
