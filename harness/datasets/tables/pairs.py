"""A table of pairs to score, which has the form of a graph's edges."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from thanos_gnn.harness.datasets.dataset import ENDS, Dataset
from thanos_gnn.harness.datasets.tables.edges import read_edges
from thanos_gnn.harness.datasets.tables.sides import to_side
from thanos_gnn.harness.reporting.console import say


def read_pairs(path: Path, columns: str, dataset: Dataset) -> np.ndarray:
    """[2, P] nodes of `dataset`. Without `columns`, the ends may have the names that its own edges had."""
    ids = pa.array(map(str, dataset.ids or range(dataset.graph.num_nodes)), pa.string())
    own = [column.name for role in ENDS for column in dataset.columns if column.role == role]
    has_table = dataset.ids is None or any(column.role == "id" for column in dataset.columns)
    table, ends, named = read_edges(
        path,
        columns or ("" if any("," in name or name.startswith("column ") for name in own) else ",".join(own)),
        ids if dataset.num_sources is None else None,
        "the graph",
        insist=False,
        first_rules=dataset.schema["rules"] == 1,
        ids_from_edges=not has_table,
    )
    for role, codes in zip(ENDS, ends, strict=True) if dataset.num_sources is not None else ():
        side = dataset.nodes_of(role)
        to_side(table, role, codes, named, ids[side.start : side.stop], f"the graph's {role}s")
        codes += side.start
    for note in table.notes:
        say(note)
    return ends
