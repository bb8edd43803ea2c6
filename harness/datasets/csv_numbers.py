"""Feature cells as numbers, with a decimal point or a decimal comma."""

import re

import numpy as np

from thanos_gnn.harness.datasets.csv_table import Block, Table

GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
ONE_GROUP = {mark: re.compile(rf"\0\s*[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*(?=\0)") for mark in ".,"}
"""A cell such as 1,234, which is a fraction or a thousand."""
LARGEST = float(np.finfo(np.float32).max)


class Numbers:
    """Reads the columns `names` of one table. Call `check` after the last block."""

    def __init__(self, table: Table, names: list[str]) -> None:
        self.table, self.names = table, names
        self.places = [table.columns[name] for name in names]
        self.decimal_marks: set[str] = set()
        self.doubts: dict[str, tuple[int, str, str]] = {}

    def read(self, block: Block) -> np.ndarray:
        """The block's values as float64, row by row."""
        cells = block.cells[:, self.places].ravel().tolist()
        values = _parse(cells)
        if values is None:
            cells = [_plain(cell) for cell in cells]
            values = _parse(cells)
        if values is None:
            line, name, cell = self._locate(block, next(i for i, c in enumerate(cells) if _parse([c]) is None))
            problem = f"holds {cell!r:.60}, which is not a finite float32 number" if cell else "is empty"
            cure = "write it as a plain number (text as 0/1 columns)" if cell else "fill it in"
            raise self.table.error(line, f"the feature {name!r} {problem}; {cure}, or delete the column")
        text = "\0".join(["", *cells, ""])
        for mark, pattern in ONE_GROUP.items():
            if mark in text and not (mark in self.decimal_marks and mark in self.doubts):
                if text.count(mark) > len(pattern.findall(text)):
                    self.decimal_marks.add(mark)
                if found := pattern.search(text):
                    self.doubts.setdefault(mark, self._locate(block, text.count("\0", 0, found.start())))
        return values

    def check(self) -> None:
        """1,234 was read as a fraction. Refuse it unless the other cells show that this is right."""
        usual = set() if self.table.delimiter == ";" else {"."}
        for mark, (line, name, cell) in self.doubts.items():
            if (self.decimal_marks or usual) != {mark}:
                raise self.table.error(
                    line,
                    f"{cell!r} in the feature {name!r} may be a fraction or a number of thousands; "
                    f"write {cell.replace(mark, '')} or {cell}0, and likewise throughout",
                )

    def _locate(self, block: Block, at: int) -> tuple[int, str, str]:
        row, column = divmod(at, len(self.names))
        return block.lines[row], self.names[column], block.cells[row, self.places[column]].strip()


def _parse(cells: list[str]) -> np.ndarray | None:
    text = "".join(cells)
    if "_" in text:  # Python would read 2024_01 as a number
        return None
    if "," in text:
        cells = [cell.replace(",", ".") for cell in cells]
    try:
        values = np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return None
    return values if (np.abs(values) <= LARGEST).all() else None


def _plain(cell: str) -> str:
    """Without a typeset minus or separators that can only mark thousands; true and false as 1 and 0."""
    cell = cell.strip().replace("−", "-")
    if (grouped := GROUPED.fullmatch(cell)) and _parse([cell]) is None:
        return cell.replace(grouped[1], "")
    return {"true": "1", "false": "0"}.get(cell.lower(), cell)
