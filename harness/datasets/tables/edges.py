"""An edges table: which columns are the ends, and which nodes they name."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thanos_gnn.harness.datasets.edges import BYTES_PER_EDGE
from thanos_gnn.harness.datasets.memory import require_memory, spill_folder, zeros
from thanos_gnn.harness.datasets.tables.dates import read_days
from thanos_gnn.harness.datasets.tables.files import read_table
from thanos_gnn.harness.datasets.tables.numbers import Numbers
from thanos_gnn.harness.datasets.tables.table import (
    Table,
    beyond_ascii,
    canonical,
    first_row,
    listing,
    matching,
    places_in,
    plain_names,
    whole,
)
from thanos_gnn.harness.errors import UserError

_ROWS_AT_ONCE = 2**22
"""While spilling. Each go builds a hash table of the ids, so it takes at least as many rows as there are of those."""
ENDS = ("source", "target")
_OTHER_ENDS = (
    "from,to src,dst src,dest source,destination id_1,id_2 id1,id2 node_1,node_2 node1,node2 u,v "
    "source_id,target_id from_id,to_id src_id,dst_id fromnodeid,tonodeid :start_id,:end_id"
)
USUAL_ENDS = [ENDS, *(tuple(pair.split(",")) for pair in _OTHER_ENDS.split())]


def read_edges(
    path: Path, columns: str, ids: list[str] | None, owner: str, insist: bool = True
) -> tuple[Table, np.ndarray, list[str]]:
    """The table, its [2, E] sources and targets as places in `ids`, and `ids`, which come from `owner`.

    Without `ids`, the nodes are those that the edges name. Unless the caller `insist`s on `columns`, a file that
    lacks them may have the usual ones.
    """
    asked = tuple(plain_names(columns))
    if columns and len(set(asked)) != 2:
        raise UserError(f"--edge-columns takes two names, SOURCE,TARGET; got {columns!r}")
    headers = [asked] * bool(asked) + USUAL_ENDS * (not (asked and insist))
    table = read_table(path, headers)
    require_memory(0, path, spills=len(table) * BYTES_PER_EDGE)
    keys = None if ids is None else beyond_ascii(pa.array(ids, pa.string()), canonical)
    names = next((pair for pair in headers if table.columns.keys() >= set(pair)), None)
    if names is None:
        names = _first_two(table, keys, asked if insist else ())
    elif not table.has_header and len(table):
        table.note(f"{listing(table.cell(0, name) for name in names)} is read as an edge, and not as a header", 0)
    step = max(_ROWS_AT_ONCE, len(ids)) if ids and spill_folder() else max(len(table), 1)
    ends = zeros(np.int32, 2, len(table))
    for first in range(0, max(len(table), 1), step):
        with ThreadPoolExecutor(2) as pool:
            columns_read = list(pool.map(table.distinct, names, [rows := slice(first, first + step)] * 2))
        texts = [beyond_ascii(own, canonical) for own, _ in columns_read]
        if keys is None:
            keys = _named_by(texts)
        for side, (name, own, (_, codes)) in enumerate(zip(names, texts, columns_read, strict=True)):
            places = places_in(own, keys)
            if (places < 0).any():
                node = own[codes[row := first_row(places < 0, codes)]].as_py()
                problem = f"{node!r:.60} is not an id in {owner}; add it there"
                problem = problem if node and ids else "is empty; fill it in"
                raise table.error(first + row, f"the {ENDS[side]} {problem}, or delete the edge")
            np.take(places, codes, out=ends[side, rows])
            table.use(name, ENDS[side], "id")
    assert keys is not None
    return table, ends, keys.to_pylist() if ids is None else ids


def _named_by(texts: list[pa.Array]) -> pa.Array:
    """In an order that the order of the rows does not change, and that is numerical for numbers."""
    ids = whole(pa.concat_arrays(texts)).unique()
    ids = pc.filter(ids, ~matching(ids, r"|\\N|<NA>|NULL"))
    order = pc.sort_indices(
        pa.table([pc.binary_length(ids), ids], ["length", "id"]), [("length", "ascending"), ("id", "ascending")]
    )
    return ids.take(order)


def _first_two(table: Table, keys: pa.Array | None, asked: tuple[str, ...]) -> tuple[str, ...]:
    """The ends in a table that has none of the usual names. Its first line may be an edge, or a header after all."""
    names = tuple(table.columns)
    top = [table.cell(0, name) for name in names] if not table.has_header and len(table) else list(names)
    if len(names) >= 2 and not asked:
        if table.has_header and len(names) == 2:
            return names
        if not table.has_header and _begins_with_an_edge(table, keys):
            if top == list(map(str, range(len(top)))):
                table.note(f"{listing(top)} is read as an edge; if it is a header, give --edge-columns 0,1", 0)
            return names[:2]
        if len(names) == 2 and (keys is not None or _all_numbers(table, slice(1, None))):
            table.note(f"{listing(top)} is read as the header")
            table.columns, where = {name: column[1:] for name, column in table.columns.items()}, table.where
            table.where = lambda row: where(row + 1)
            return names
    lacking = f", but not {listing(asked)}" if asked else ""
    cure = "name the two ends with --edge-columns SOURCE,TARGET"
    if not table.has_header:
        cure += ", or if that line is an edge and no header, with 'column 1,column 2'"
    raise table.error(-1, f"found {listing(top)}{lacking}; {cure}")


def _begins_with_an_edge(table: Table, keys: pa.Array | None) -> bool:
    """One of its first two cells is a node or, if there is no list of those, a number or an id that comes again."""
    ends = list(table.columns.values())[:2]
    top = beyond_ascii(pa.array([column[0].as_py().strip() for column in ends]), canonical)
    if "" in top.to_pylist():
        return False
    if keys is not None:
        return bool((places_in(top, keys) >= 0).any())
    return _all_numbers(table, slice(1)) or any(pc.any(pc.is_in(own[1:], top)).as_py() for own in ends)


def _all_numbers(table: Table, rows: slice) -> bool:
    return all(
        matching(column[rows][:1000].combine_chunks(), r"\s*[-\d.]+\s*").all()
        for column in [*table.columns.values()][:2]
    )


def read_times(table: Table, name: str, date_format: str) -> np.ndarray:
    """A date or a number for each edge."""
    table.require(name, "--time-column")
    cure, numbers = "correct it, or give its --date-format", Numbers(table)
    typed = pa.types.is_integer(kind := table.columns[name].type) or pa.types.is_floating(kind)
    dated = None if typed else read_days(table, name, date_format, cure)
    times = dated[0] if dated else numbers.read(name, "time", cure, sure=True)
    assert times is not None
    numbers.check()
    if np.isnan(times).any():
        raise table.error(
            int(np.isnan(times).argmax()), f"the time {name!r} is missing; fill it in, or delete the edge"
        )
    table.use(name, "time", "date" if dated else "number")
    return times
