"""The first release's names for reading CSV, on top of `tables`. Only `moved.py` leads here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from thanos_gnn.harness.datasets.dataset import Layout, Source
from thanos_gnn.harness.datasets.schema import check_version
from thanos_gnn.harness.datasets.tables import numbers
from thanos_gnn.harness.datasets.tables.folder import read_tables
from thanos_gnn.harness.datasets.tables.text import read_text
from thanos_gnn.harness.errors import UserError

BLOCK_CELLS = 2**14
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
ONE_GROUP = {mark: re.compile(rf"\0\s*[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*(?=\0)") for mark in ".,"}


def read_csv_folder(folder: Path, schema: dict[str, Any] | None) -> Source:
    return read_tables(folder, Layout(), "classes", schema and check_version(schema))


@dataclass(frozen=True)
class Block:
    cells: np.ndarray
    lines: list[int]


class Table:
    """The whole file is one block."""

    def __init__(self, path: Path, required: tuple[str, ...]) -> None:
        self.path, self.read = path, read_text(path, [required])
        for name in required:
            self.read.require(name, "its header")
        self.delimiter, self.header_line = self.read.delimiter, self._line(-1)
        self.columns = {name: place for place, name in enumerate(self.read.columns)}

    def _line(self, row: int) -> int:
        return int(self.read.where(row).removeprefix("line "))

    def error(self, line: int, message: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {message}")

    def estimated_rows(self) -> float:
        return len(self.read)

    def blocks(self) -> Iterator[Block]:
        cells = np.stack([column.to_numpy() for column in self.read.columns.values()], axis=1)
        if len(cells):
            yield Block(cells, [*map(self._line, range(len(cells)))])


class Numbers:
    def __init__(self, table: Table, names: list[str]) -> None:
        self.names, self.reader = names, numbers.Numbers(table.read)
        self.check = self.reader.check

    def read(self, block: Block) -> np.ndarray:
        columns: Any = [self.reader.read(name, "feature", "correct it", sure=True) for name in self.names]
        return np.stack(columns, axis=1).ravel()
