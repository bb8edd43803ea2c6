"""A CSV file as people save it, read in blocks of cells that know their line numbers."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from thanos_gnn.harness.errors import UserError

DELIMITERS = ",;\t| "
HEADER_WITHIN_LINES = 50
BLOCK_CELLS = 2**14


@dataclass(frozen=True)
class Block:
    cells: np.ndarray
    """[rows, columns] of `str`, with any trailing spaces still on."""
    lines: list[int]


class Table:
    """`columns` maps each name in the header, in lower case, to its place in a row."""

    def __init__(self, path: Path, required: tuple[str, ...]) -> None:
        self.path = path
        self._line = 0
        with self._open() as file:
            head = []
            for self._line, text in enumerate(iter(lambda: file.readline(2**24), ""), 1):
                head.append(text)
                if self._find_header(text, required):
                    break
                if self._line == HEADER_WITHIN_LINES:
                    raise self._no_header(head, required)
            else:
                raise self._no_header(head, required)
        self.header_line = len(head)
        self.columns: dict[str, int] = {}
        for place, name in enumerate(self._header):
            if name and self.columns.setdefault(name, place) != place:
                raise self.error(self.header_line, f"two columns are called {name!r}; rename or delete one")
        for line, text in enumerate(head[:-1], 1):  # a title or a comment may stand there, but no data
            if not text.startswith("#") and sum(map(bool, _names(text, self.delimiter))) >= len(self.columns):
                raise self.error(line, "this row stands above the header; move it below, or delete it")

    def error(self, line: int, message: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {message}")

    def estimated_rows(self) -> float:
        """From the file's size and the length of its first lines."""
        with self.path.open("rb") as file:
            lines = file.read(2**20).splitlines(keepends=True)
        whole = lines[:-1] or lines
        return self.path.stat().st_size * len(whole) / sum(map(len, whole))

    def blocks(self) -> Iterator[Block]:
        """Every row below the header that is not blank."""
        cells: list[str] = []
        lines: list[int] = []
        width = first_line = 0
        offset = self.header_line
        self._line = 0
        with self._open() as file:
            self._line = sum(1 for _ in islice(file, offset))
            reader = csv.reader(file, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            for row in reader:
                line, self._line = self._line + 1, offset + reader.line_num
                if not (row and row[0].strip()) and not "".join(row).strip():
                    continue
                if len(row) != width:
                    # Rows may all end in spare delimiters. If only some do, cells may have shifted.
                    if width and len(row) == len(self._header):
                        raise self._ragged(first_line, width)
                    if width or len(row) <= max(self.columns.values()):
                        raise self._ragged(line, len(row))
                    width, first_line = len(row), line
                cells += row
                lines.append(line)
                if len(cells) >= BLOCK_CELLS:
                    yield self._block(cells, lines)
                    cells, lines = [], []
        if lines:
            yield self._block(cells, lines)

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                yield file
        except UnicodeDecodeError as error:
            line = self._line + 1 + error.object.count(b"\n", 0, error.start)
            raise self.error(line, "this is not UTF-8 text; save the file as CSV in UTF-8") from None
        except csv.Error as error:
            raise self.error(
                self._line + 1,
                f"cannot split this row ({error}); close each quote, and double any inside a cell",
            ) from None
        except OSError as error:
            raise UserError(f"cannot read {self.path} ({error.strerror}); check that it can be opened") from None

    def _find_header(self, text: str, required: tuple[str, ...]) -> bool:
        for self.delimiter in DELIMITERS:
            self._header = _names(text, self.delimiter)
            if set(required) <= set(self._header) and not text.startswith("#"):
                return True
        return False

    def _block(self, cells: list[str], lines: list[int]) -> Block:
        table = np.fromiter(cells, object, len(cells)).reshape(len(lines), -1)
        for place in sorted(set(range(table.shape[1])) - set(self.columns.values())):
            for line, cell in zip(lines, table[:, place], strict=True):
                if cell.strip() and place >= len(self._header):
                    raise self._ragged(line, table.shape[1])
                if cell.strip():
                    raise self.error(
                        line,
                        f"column {place + 1} holds {cell!r:.60} but has no name; name it or delete it "
                        "(pandas leaves out row numbers with index=False)",
                    )
        return Block(table, lines)

    def _ragged(self, line: int, width: int) -> UserError:
        return self.error(
            line,
            f"the header has {len(self._header)} cells and this row has {width}; give it one cell a column, "
            f"with quotes around any that holds {self.delimiter!r}",
        )

    def _no_header(self, head: list[str], required: tuple[str, ...]) -> UserError:
        cure = f"start the file with a header that names {' and '.join(map(repr, required))}"
        for line, text in enumerate(head, 1):
            if text.strip():
                return self.error(line, f"found {text.strip()!r:.80}; {cure}")
        return UserError(f"{self.path} is empty; {cure}")


def canonical(text: str) -> str:
    """One form for texts that look the same: composed accents, and plain spaces for no-break ones."""
    return text if text.isascii() else re.sub("[\xa0\u202f]", " ", unicodedata.normalize("NFC", text))


def _names(text: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # under the wrong delimiter, a wide header is one cell that is too long
        return []
    names = [" ".join(canonical(cell).lower().split()) for cell in cells]
    return ["" if name.startswith("unnamed: ") else name for name in names]  # pandas's name for no name
