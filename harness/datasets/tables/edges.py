"""An edges table: which columns are the ends, and which nodes they name."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import acero

from thanos_gnn.harness.datasets.dataset import ENDS
from thanos_gnn.harness.datasets.memory import Workspace
from thanos_gnn.harness.datasets.tables.files import read_table
from thanos_gnn.harness.datasets.tables.frames import Frame
from thanos_gnn.harness.datasets.tables.ids import bare, places_in, rounded, whole, without_point
from thanos_gnn.harness.datasets.tables.matrix import is_matrix, read_matrix
from thanos_gnn.harness.datasets.tables.numbers import GAP, UNKNOWN
from thanos_gnn.harness.datasets.tables.spill import Spill
from thanos_gnn.harness.datasets.tables.table import (
    Table,
    beyond_ascii,
    canonical,
    first_row,
    listing,
    matching,
    plain_name,
    plain_names,
)
from thanos_gnn.harness.datasets.tables.text import counts_from
from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler.memory import runs_of

_OTHER_ENDS = (
    "from,to src,dst src,dest source,destination id_1,id_2 id1,id2 node_1,node_2 node1,node2 u,v "
    "source_id,target_id from_id,to_id src_id,dst_id fromnodeid,tonodeid :start_id,:end_id"
)
USUAL_ENDS = [ENDS, *(tuple(pair.split(",")) for pair in _OTHER_ENDS.split())]
_NUMBER = r"[-\d.]+(?:[eE]\+\d+)?"
_WHO_AND_WHAT = [
    (who + ending, what + ending)
    for ending in ("_id", "id", " id", "")
    for who in ("user", "customer", "buyer")
    for what in ("item", "movie", "product", "book", "song", "track", "artist", "article")
]
_NO_NODE = rf"{GAP}|{UNKNOWN}|(?i:none|undefined)|nil|NIL|NAN|-|-?[Ii]nf|#(?:DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)"
"""Gaps, and what a failed calculation leaves."""
_MINUS_ONE = r"-1(?:\.0+(?:[eE]\+00)?)?"
_MOST_STRAYS = 0.05
_RUNS_A_RELEASE = 32


class Ends(NamedTuple):
    """The sources and the targets of a table's edges."""

    texts: list[pa.Array]
    """The distinct ids at each end."""
    codes: np.ndarray
    """[2, E]: each edge's numbers among those."""

    def ids(self) -> pa.Array:
        """Of both ends, so that one may come twice."""
        return pa.concat_arrays(self.texts)

    def rows_where(self, marks: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
        """Marks the edges that have an end whose id `marks` marks."""
        return np.logical_or(*(marks(texts)[codes] for texts, codes in zip(self.texts, self.codes, strict=True)))


def read_edges(
    path: Path | Frame,
    columns: str,
    ids: pa.Array | list[str] | None,
    owner: str,
    insist: bool = True,
    first_rules: bool = False,
    ids_from_edges: bool = False,
    spill: Spill | None = None,
) -> tuple[Table, np.ndarray, pa.Array]:
    """The table, its [2, E] sources and targets as places in `ids`, and `ids`, which come from `owner`.

    Without `ids`, the nodes are those that the edges name. Unless the caller `insist`s on `columns`, a file that
    lacks them may have the usual ones. With `ids_from_edges`, other edges named the `ids`, and these are read alike.
    """
    asked, spill = tuple(plain_names(columns)), spill or Spill(Workspace())
    if columns and len(set(asked)) != 2:
        raise UserError(f"--edge-columns takes two names, SOURCE,TARGET; got {columns!r}")
    headers = [asked] if asked else []
    if not (asked and insist):
        headers += USUAL_ENDS if first_rules else [*USUAL_ENDS, *_WHO_AND_WHAT]
    ids = pa.array(ids, pa.string()) if isinstance(ids, list) else ids
    if isinstance(path, Path) and is_matrix(path) and not first_rules:
        table, ids = read_matrix(path, ids, owner, spill)
    else:
        table = read_table(path, headers, spill, first_rules)
    keys = None if ids is None else beyond_ascii(ids, canonical)
    if not (table.has_header or first_rules):
        _drop_sizes(table, keys)
    names = next((pair for pair in headers if table.columns.keys() >= set(pair)), None)
    if names is None:
        names = _first_two(table, keys, asked if insist else ())
    elif not table.has_header and len(table):
        table.note(f"{listing(table.cell(0, name) for name in names)} is read as an edge, and not as a header", 0)
    for name, role in zip(names, ENDS, strict=True):
        if name in table.lacking:
            raise UserError(f"{table.lacking[name]} has no column {name!r}; name the ends alike in every part")
        table.use(name, role, "id")
    if ids is not None and not ids_from_edges and (places := _exact_places(table, names, keys)) is not None:
        return table, places, ids
    ends = _read_ends(table, names)
    if ids is None:
        ends, keys = _named_nodes(table, names, ends)
        return table, _look_up(table, ends, keys, ""), keys
    if ids_from_edges and not first_rules:
        ends = _without_gaps(table, names, ends, keys)
    return table, _look_up(table, ends, keys, owner), ids


def column_of(table: Table, role: str) -> str:
    """The name of one of the `ENDS`, in a table that has been read."""
    return next(column.name for column in table.uses.values() if column.role == role)


def _exact_places(table: Table, names: tuple[str, ...], keys: pa.Array) -> np.ndarray | None:
    """The quick way, or None unless every end is spelled just as a key. All cores share one hash table of the keys."""
    sources, targets = (table.columns[name] for name in names)
    if not (len(table) and sources.type == targets.type and sources.type in (pa.string(), pa.large_string())):
        return None

    def as_table(chunk: pa.Array) -> pa.Table:
        table.spill.space.release()  # pyarrow checks each new table, which touches its pages
        return pa.table({"id": chunk})

    table.spill.release()
    ends = pa.concat_tables(map(as_table, sources.chunks + targets.chunks))
    places, first = table.spill.space.temporary(np.int32, len(ends)), 0
    steps = [
        acero.Declaration("table_source", acero.TableSourceNodeOptions(ends)),
        acero.Declaration("project", acero.ProjectNodeOptions([pc.index_in(pc.field("id"), keys)])),
    ]
    with acero.Declaration.from_sequence(steps).to_reader() as runs:  # which keeps the order of a table's rows
        for number, run in enumerate(runs):
            if run[0].null_count:
                return None
            places[first : first + len(run)] = run[0]
            first += len(run)
            if number % _RUNS_A_RELEASE == 0:
                table.spill.space.release()
    return places.reshape(2, -1)


def _read_ends(table: Table, names: tuple[str, ...], first: int = 0) -> Ends:
    """Of the rows from `first` on."""
    codes = table.spill.space.temporary(np.int32, 2, len(table) - first)
    found = (table.distinct(name, slice(first, None), out) for name, out in zip(names, codes, strict=True))
    return Ends([beyond_ascii(texts, canonical) for texts, _ in found], codes)


def _look_up(table: Table, ends: Ends, keys: pa.Array, owner: str) -> np.ndarray:
    """The codes of `ends`, each overwritten with its place in `keys`."""
    table.spill.release()
    found = np.split(places_in(ends.ids(), keys), [len(ends.texts[0])])
    for end, texts, codes, places in zip(ENDS, ends.texts, ends.codes, found, strict=True):
        renumber(table, end, texts, codes, places, owner)
    return ends.codes


def renumber(table: Table, end: str, texts: pa.Array, codes: np.ndarray, places: np.ndarray, owner: str) -> None:
    """Overwrite one end's `codes` with the `places` of their `texts` among the ids of `owner`, where -1 is an error."""
    if (places < 0).any():
        node = texts[codes[row := first_row(places < 0, codes)]].as_py()
        problem = f"{node!r:.60} is not an id in {owner}; add it there"
        problem = problem if node and owner else "is empty; fill it in"
        raise table.error(row, f"the {end} {problem}, or delete the edge")
    for rows in runs_of(codes):
        codes[rows] = places[codes[rows]]
        table.spill.space.release()


def _named_nodes(table: Table, names: tuple[str, ...], ends: Ends) -> tuple[Ends, pa.Array]:
    """The ends and the ids, where there is no table of nodes."""
    if table.first_rules:
        keys = without_point(ends.ids())
        return ends, _in_order(keys.filter(~matching(keys, r"|\\N|<NA>|NULL")).unique())
    ends = _one_spelling(table, _without_gaps(table, names, ends, ends.ids()))
    return ends, _in_order(ends.ids().unique())


def _without_gaps(table: Table, names: tuple[str, ...], ends: Ends, ids: pa.Array) -> Ends:
    """A word for a missing value would else be one node, which all such rows join. So would a lone negative -1."""
    signed = (matching(ids, r"-\d.*") & ~matching(ids, _MINUS_ONE)).any()
    no_node = _NO_NODE if signed else f"{_NO_NODE}|{_MINUS_ONE}"
    words = sorted({word for texts in ends.texts for word in texts.filter(matching(texts, no_node)).to_pylist()})
    if not words:
        return ends
    gaps = ends.rows_where(lambda texts: matching(texts, no_node))
    message = f"left out {gaps.sum():,} rows with {listing(words)} at an end; a table of nodes can make that an id"
    table.note(message, int(gaps.argmax()))
    table.drop_rows(gaps)
    return _read_ends(table, names)


def _one_spelling(table: Table, ends: Ends) -> Ends:
    """No table of nodes would notice a node that two spellings have made two, or two that rounding has made one."""

    def first_of(ids: pa.Array) -> int:
        return int(ends.rows_where(lambda texts: pc.is_in(texts, ids).to_numpy(zero_copy_only=False)).argmax())

    ids = ends.ids().unique()
    if matching(ids, r"\d+").all():
        return ends
    if len(lost := ids.filter(rounded(ids))[:1]):
        problem = f"the id {lost[0].as_py()!r} was rounded, and may stand for several"
        raise table.error(first_of(lost), f"{problem}; write the ids in full")
    if not matching(ids, r"\d+\.0*[1-9]\d*").any():  # beside 1.037, 1.000 is not 1
        ends, ids = Ends(list(map(whole, ends.texts)), ends.codes), whole(ids).unique()
    plain = bare(ids)
    first = pc.index_in(plain, plain).to_numpy()
    if len(twins := np.flatnonzero(first != np.arange(len(ids)))):
        both = ids.take([first[twins[0]], twins[0]])
        cure = "write it one way, or give a table of nodes that has both"
        raise table.error(first_of(both[1:]), f"the ids {listing(both.to_pylist())} may be one number; {cure}")
    strays = ids.filter(~matching(plain, r"\d+"))
    if 0 < len(strays) <= _MOST_STRAYS * len(ids) and all(matching(texts, r"\d+").any() for texts in ends.texts):
        table.note(f"the ids are whole numbers but for {listing(strays.to_pylist(), 3)}", first_of(strays))
    return ends


def _in_order(ids: pa.Array) -> pa.Array:
    """One that the order of the rows does not change, and that is numerical for numbers."""
    order = pc.sort_indices(
        pa.table([pc.binary_length(ids), ids], ["length", "id"]), [("length", "ascending"), ("id", "ascending")]
    )
    return ids.take(order)


def _drop_sizes(table: Table, keys: pa.Array | None) -> None:
    """A first line of NODES EDGES, or of NODES NODES EDGES as for a matrix.

    That many rows follow, or twice as many if they go both ways. Their ids number, or do not exceed, that many nodes.
    """
    names, rows = tuple(table.columns), len(table) - 1
    top = [table.cell(0, name) for name in names] if rows > 0 else []
    stated = top[2:] if len(top) == 3 and top[0] == top[1] else top[1:]
    if stated not in ([str(rows)], [str(rows / 2).removesuffix(".0")]) or not all(map(str.isdecimal, top)):
        return
    ends, edges = _read_ends(table, names[:2], first=1), int(top[-1])
    ids = ends.ids().unique()
    if edges < rows and any(len(texts.unique()) < len(ids) for texts in ends.texts):
        return
    nodes, largest = int(top[0]), pc.max(ids.filter(matching(ids, r"\d+")).cast(pa.float64())).as_py() or 0
    if largest > nodes and nodes != len(ids if keys is None else keys):
        return
    may_be_an_edge = edges <= max(nodes, largest) if keys is None else (places_in(pa.array(top[:2]), keys) >= 0).all()
    if may_be_an_edge:
        cure = "delete this line, or move it down if it is an edge"
        raise table.error(0, f"{listing(top)} may be the numbers of nodes and edges; {cure}")
    table.note(f"{listing(top)} is read as the numbers of nodes and edges", 0)
    table.drop_first_row()


def _may_number_rows(table: Table, keys: pa.Array | None) -> bool:
    """The first column counts the rows, and the third may hold ids. One value throughout, or fractions, are weights."""
    if len(table.columns) < 3 or not any(counts_from(start, next(iter(table.columns.values()))) for start in (0, 1)):
        return False
    texts, _ = table.distinct(list(table.columns)[2])
    are_ids = ~matching(texts, r"-?\d*[.,]0*[1-9].*") if keys is None else places_in(texts, keys) >= 0
    return len(texts) > 1 and 2 * are_ids.sum() > len(texts)


def _first_two(table: Table, keys: pa.Array | None, asked: tuple[str, ...]) -> tuple[str, ...]:
    """The ends in a table that has none of the usual names. Its first line may be an edge, or a header after all."""
    names = tuple(table.columns)
    top = [table.cell(0, name) for name in names] if not table.has_header and len(table) else list(names)
    if len(names) >= 2 and not asked:
        named = names if len(names) == 2 else tuple(name for name in names if name not in table.unnamed)
        if table.has_header and len(named) == 2:
            return named
        if not table.has_header and _begins_with_an_edge(table, keys):
            if not table.first_rules and _may_number_rows(table, keys):
                cure = "give --edge-columns 'column 2,column 3', or 'column 1,column 2' if they are the sources"
                raise table.error(0, f"the first column may hold row numbers; {cure}")
            if top == list(map(str, range(len(top)))):
                table.note(f"{listing(top)} is read as an edge; if it is a header, give --edge-columns 0,1", 0)
            return names[:2]
        if len(names) == 2 and (keys is not None or _all_numbers(table, slice(1, None), f"{_NUMBER}|{_NO_NODE}")):
            table.note(f"{listing(top)} is read as the header")
            table.drop_first_row()
            if len({*map(plain_name, top), ""}) == 3:
                table.columns = dict(zip(map(plain_name, top), table.columns.values(), strict=True))
            return tuple(table.columns)
    lacking = f", but not {listing(asked)}" if asked else ""
    cure = "name the two ends with --edge-columns SOURCE,TARGET"
    if not table.has_header:
        cure += ", or if that line is an edge and no header, with 'column 1,column 2'"
    raise table.error(-1, f"found {listing(top)}{lacking}; {cure}")


def _begins_with_an_edge(table: Table, keys: pa.Array | None) -> bool:
    """One of its first two cells is a node or, if there is no list of those, a number or an id that comes again."""
    ends = list(table.columns.values())[:2]
    top = beyond_ascii(pa.array([(column[0].as_py() or "").strip() for column in ends]), canonical)
    if "" in top.to_pylist():
        return False
    if keys is not None:
        return bool((places_in(top, keys) >= 0).any())
    return _all_numbers(table, slice(1), _NUMBER) or any(pc.any(pc.is_in(end[1:], top)).as_py() for end in ends)


def _all_numbers(table: Table, rows: slice, pattern: str) -> bool:
    return all(
        matching(column[rows][:1000].combine_chunks().fill_null(""), rf"\s*(?:{pattern})\s*").all()
        for column in [*table.columns.values()][:2]
    )
