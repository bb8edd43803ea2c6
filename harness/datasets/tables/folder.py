"""A graph from a table of nodes and a table of edges."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from thanos_gnn.harness.datasets.dataset import Layout, Nodes, Source
from thanos_gnn.harness.datasets.memory import Workspace
from thanos_gnn.harness.datasets.tables.edges import ENDS, read_edges, read_times
from thanos_gnn.harness.datasets.tables.files import SUFFIXES, find_table
from thanos_gnn.harness.datasets.tables.frames import Frame
from thanos_gnn.harness.datasets.tables.nodes import read_nodes
from thanos_gnn.harness.datasets.tables.spill import Spill
from thanos_gnn.harness.datasets.tables.table import Table, plain_name
from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler.memory import runs_of

WORDS_FOR_TOTAL = {"total", "totals", "grand total", "sum", "average"}


def read_tables(folder: Path, layout: Layout, task: str, schema: dict[str, Any] | None, space: Workspace) -> Source:
    nodes, edges = (layout.file(folder, stem) or find_table(folder, stem) for stem in ("nodes", "edges"))
    needs_nodes = schema["num_features"] if schema else task != "links"
    if edges is None or (nodes is None and needs_nodes):
        stem = "nodes" if edges else "edges"
        raise UserError(
            f"{folder} has no {stem}.csv, nor {stem} with any of {', '.join(SUFFIXES[1:])}; name the file with --{stem}"
            + (", or use --task links, which needs only edges" if edges and not schema else "")
        )
    spill = Spill(space)
    with space.naming_full_disk():
        source = _read(nodes, edges, layout, task, schema, spill)
    spill.release()
    return source


def read_frames(nodes: Any, edges: Any, layout: Layout, schema: dict[str, Any]) -> tuple[Source, dict[str, Any]]:
    """DataFrames for a trained model. With them comes each node's id as they have it, by its text."""
    frames = None if nodes is None and not schema["num_features"] else Frame("nodes", nodes), Frame("edges", edges)
    source = _read(*frames, layout, schema["task"], schema, Spill(Workspace()))
    texts = source.nodes.ids or []
    frame = frames[0] or frames[1]
    name = next(column.name for column in source.columns if column.role in ("id", ENDS[0]))
    values = next(values for given, values in frame.columns() if plain_name(given) == name)
    if frames[0] is None:
        kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        values = pa.array(texts, pa.string()).cast(kind if is_number else pa.string())
    return source, dict(zip(texts, values.to_pylist(), strict=True))


def _read(
    nodes_path: Path | Frame | None,
    edges_path: Path | Frame,
    layout: Layout,
    task: str,
    schema: dict[str, Any] | None,
    spill: Spill,
) -> Source:
    tables, nodes, ids = [], None, None
    first_rules = schema is not None and schema["rules"] == 1
    if nodes_path:
        table, nodes, ids = read_nodes(nodes_path, layout, task, schema, spill, first_rules)
        tables.append(table)
    elif schema is None:
        layout.refuse("there is no nodes table", but=("edges", "edge_columns", "time_column", "date_format"))
    owner = nodes_path.name if nodes_path else ""
    edges, ends, ids = read_edges(
        edges_path, layout.edge_columns, ids, owner, insist=schema is None, first_rules=first_rules, spill=spill
    )
    times, time = None, plain_name(layout.time_column)
    if time and (schema is None or time in edges.columns):
        times = read_times(edges, time, layout.date_format)
    edges.leave_out(edges.unused(), "edges carry no weights or features")
    if not ends.size:
        edges.notes.append(f"{edges_path} lists no edges, so each node is judged by its own features")
    if nodes is None:
        nodes = Nodes(np.empty((len(ids), 0)), np.full(len(ids), -1), classes=[])
    else:
        _check_last_row(tables[0], nodes, ends, ids[-1].as_py())
    nodes = replace(nodes, ids=ids.to_pylist())
    tables.append(edges)
    columns = [table.uses[name] for table in tables for name in table.columns]
    return Source(ends, nodes, times=times, columns=columns, notes=[note for table in tables for note in table.notes])


def _check_last_row(table: Table, nodes: Nodes, ends: np.ndarray, last: str) -> None:
    """Reports end with totals, or with a line about themselves."""
    row = len(table) - 1
    if any(row in ends[:, run] for run in runs_of(ends.T)):
        return
    if last.lower().rstrip(":") in WORDS_FOR_TOTAL:
        raise table.error(row, f"{last!r} looks like a row of totals; delete it, or move it up if it is a node")
    if nodes.x.size and np.isnan(nodes.x[row]).all():
        table.note(f"{last!r:.60} has no features and no edges; delete the row if it is no node", row)
