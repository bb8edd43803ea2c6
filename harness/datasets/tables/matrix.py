"""A Matrix Market file as a table of edges, from each entry's row to its column."""

import io
import re
from pathlib import Path

import pyarrow as pa

from thanos_gnn.harness.datasets.memory import IN_MEMORY, require_memory
from thanos_gnn.harness.datasets.tables.lines import blocks_of, first_bytes
from thanos_gnn.harness.datasets.tables.spill import Spill
from thanos_gnn.harness.datasets.tables.table import Table
from thanos_gnn.harness.errors import UserError

_BANNER = re.compile(rb"(?:\xef\xbb\xbf)?\s*%+ ?MatrixMarket", re.I)
_BYTES_PER_NODE, _BYTES_PER_ENTRY = 300, 100


def is_matrix(path: Path) -> bool:
    named = path.name.lower().endswith((".mtx", ".mtx.gz"))
    return path.is_file() and (named or bool(_BANNER.match(first_bytes(path))))


def read_matrix(path: Path, ids: pa.Array | None, owner: str, spill: Spill) -> tuple[Table, pa.Array]:
    """The edges, and the nodes: the `ids` of the table `owner`, or else one for each row, counted from 1."""
    from scipy.io import mminfo, mmread  # here, since it is slow to import

    text = _BANNER.sub(b"%%MatrixMarket", b"".join(blocks_of(path, IN_MEMORY)), count=1)
    try:
        size, width, entries, *_ = mminfo(io.BytesIO(text))
        if size != width:
            raise UserError(f"{path} has {size:,} rows and {width:,} columns; give a matrix with one of each a node")
        require_memory(size * _BYTES_PER_NODE + entries * _BYTES_PER_ENTRY, path)
        rows, columns = mmread(io.BytesIO(text)).nonzero()
    except UserError:
        raise
    except (ValueError, IndexError, OverflowError) as error:
        raise UserError(f"cannot read {path} as Matrix Market ({error!s:.150}); write it again") from None
    table = Table(path, {}, lambda row: "header" if row < 0 else f"entry {rows[row] + 1} {columns[row] + 1}", spill)
    names, known = [str(row + 1) for row in range(size)], set() if ids is None else set(ids.to_pylist())
    if "0" in known and str(size) not in known:
        names = list(map(str, range(size)))
        table.note(f"its row 1 is the node '0' of {owner}, and so on")
    elif ids is not None and len(ids) == size and known.isdisjoint(names):
        names = ids.to_pylist()
        table.note(f"its rows are the nodes of {owner} in their order, from {names[0]!r:.60}")
    nodes = pa.array(names, pa.string())
    table.columns = {"source": pa.chunked_array([nodes.take(rows)]), "target": pa.chunked_array([nodes.take(columns)])}
    return table, nodes if ids is None else ids
