"""A graph from its tables: the edges, and perhaps nodes, or each side's, and labels."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from thanos_gnn.harness.datasets.dataset import ENDS, Layout, Nodes, Source
from thanos_gnn.harness.datasets.tables.columns import LISTS, free_columns, read_features
from thanos_gnn.harness.datasets.tables.dated import with_labels
from thanos_gnn.harness.datasets.tables.edges import column_of, read_edges
from thanos_gnn.harness.datasets.tables.nodes import read_nodes
from thanos_gnn.harness.datasets.tables.numbers import Numbers
from thanos_gnn.harness.datasets.tables.sides import Side, joined, refuse_two_kinds, schema_of, to_side, used_by_each
from thanos_gnn.harness.datasets.tables.spill import Spill
from thanos_gnn.harness.datasets.tables.split import split_columns
from thanos_gnn.harness.datasets.tables.table import Table, plain_name, plain_names
from thanos_gnn.harness.datasets.tables.times import likely_times, moments, read_times, time_column
from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler.memory import runs_of

WORDS_FOR_TOTAL = {"total", "totals", "grand total", "sum", "average"}
OF_SIDES = tuple(f"{role}_nodes" for role in ENDS)
_OF_NODES = ("id_column", "label_column", "literal_labels")
_LIKE_AN_ID = re.compile(r"(?:.*[_ ])?id")

Files = dict[str, Any]
"""A path or a `Frame` for some of `FILES`."""


class Reading:
    """Of one graph's files. With a `schema`, that says what each column is, and nothing is guessed."""

    def __init__(self, files: Files, layout: Layout, task: str, schema: dict[str, Any] | None, spill: Spill) -> None:
        self.files, self.layout, self.task, self.schema, self.spill = files, layout, task, schema, spill
        self.first_rules = schema is not None and schema["rules"] == 1
        is_dated = task != "links" and (schema["events"] if schema else "labels" in files)
        self.aim = "dated" if is_dated else task
        self.labels_nodes = self.aim not in ("dated", "links")
        self.tables: list[Table] = []

    def source(self) -> Source:
        files, layout, schema = self.files, self.layout, self.schema
        self._check_options()
        nodes, ids = self._nodes(files["nodes"], schema) if "nodes" in files else (None, None)
        owner = files["nodes"].name if nodes else ""
        options: dict[str, Any] = {"insist": schema is None, "first_rules": self.first_rules, "spill": self.spill}
        edges, ends, ids = read_edges(files["edges"], layout.edge_columns, ids, owner, **options)
        if not ends.size:
            edges.notes.append(f"{files['edges']} lists no edges, so each node is judged by its own features")
        if nodes is not None:
            _check_last_row(self.tables[0], nodes, ends, ids[-1].as_py())
        source = self._with_edge_columns(Source(ends, nodes or self._blank(len(ids))), edges)
        if self._is_two_sided(edges, ends, ids):
            source, ids = self._in_two(source, edges, ids)
        self.tables.append(edges)
        if "labels" in files:
            table, source = with_labels(source, ids, edges, files["labels"], layout, self.task, schema)
            self.tables.append(table)
        self._check_names()
        return replace(
            source,
            nodes=replace(source.nodes, ids=ids.to_pylist()),
            columns=[table.uses[name] for table in self.tables for name in table.columns],
            notes=[note for table in self.tables for note in table.notes],
        )

    def _nodes(self, path: Any, schema: dict[str, Any] | None, end: str | None = None) -> tuple[Nodes, pa.Array]:
        table, nodes, ids = read_nodes(path, self.layout, self.aim, schema, self.spill, self.first_rules, end)
        self.tables.append(table)
        return nodes, ids

    def _blank(self, count: int) -> Nodes:
        return Nodes(np.empty((count, 0)), np.full(count, np.nan if self.task == "regression" else -1), classes=[])

    def _check_options(self) -> None:
        files, layout, has_sides = self.files, self.layout, not self.files.keys().isdisjoint(OF_SIDES)
        if has_sides and "nodes" in files:
            raise UserError("give --nodes for one kind of node, or --source-nodes and --target-nodes for two; not both")
        if self.schema is not None:
            if has_sides and not self.schema["sides"]:
                raise UserError("the model knows one kind of node; give their table with --nodes")
            return
        if layout.one_sided and (layout.two_sided or has_sides):
            raise UserError("--one-sided goes with none of --two-sided, --source-nodes and --target-nodes")
        if layout.two_sided and self.labels_nodes and not has_sides:
            raise UserError("--two-sided takes its labels from --source-nodes, --target-nodes or --labels; give one")
        if files.keys() == {"edges"}:
            layout.refuse("there is no nodes table", only=_OF_NODES)

    def _check_names(self) -> None:
        """An option that names a column of no table has a slip in it."""
        known = {name for table in self.tables for name in (*table.columns, *table.spread_columns)}
        for option in LISTS if self.schema is None else ():
            for name in set(plain_names(getattr(self.layout, option))) - known:
                self.tables[0].require(name, f"--{option}")

    def _with_edge_columns(self, source: Source, edges: Table) -> Source:
        """With the edges' times and features."""
        layout, schema = self.layout, self.schema
        if not self.labels_nodes and (name := time_column(edges, layout, schema)):
            times, clock = read_times(edges, name, layout.date_format, schema and schema["time"])
            source = replace(source, times=times, clock=clock)
        known = schema and schema["edges"]
        if schema is None:
            self._leave_out_non_features(edges, free_columns(edges, layout, None))
        else:
            unknown = [name for name in edges.unused() if not known or name not in known["columns"]]
            edges.leave_out(unknown, "the model does not read it")
        if not (known or edges.unused()):
            return source
        offered, features = edges.unused(), read_features(Numbers(edges), layout, known)
        read = [name for name in offered if name in edges.spread_columns or edges.uses[name].role == "feature"]
        return replace(source, edge_features=features, edge_columns=read) if features.features else source

    def _leave_out_non_features(self, edges: Table, free: list[str]) -> None:
        def leave_out(names: list[str], reason: str) -> None:
            edges.leave_out([name for name in names if name not in edges.uses], reason)

        if not len(edges):
            leave_out(edges.unused(), "there are no rows")
        elif self.labels_nodes and plain_name(self.layout.time_column) != "none":
            times = likely_times(edges, self.layout, [name for name in edges.columns if name not in free])
            leave_out(times, "times count only with --labels, or --task links")
        if any(use.role == "time" for use in edges.uses.values()):
            leave_out(moments(edges, self.layout, free), "a second time may lie in the future; --features keeps it")
        leave_out([name for name in free if name in edges.unnamed], "it has no name; --features keeps it")
        leave_out(split_columns(edges, free, None), "an edge's part of the split is not read from the file")
        leave_out([name for name in free if len(edges) > 1 and not edges.varies(name)], "it is the same in every row")
        numbering = [name for name in free if _LIKE_AN_ID.fullmatch(name) and name not in edges.uses]
        leave_out([name for name in numbering if len(edges.distinct(name)[0]) == len(edges)], "it numbers the edges")

    def _is_two_sided(self, edges: Table, ends: np.ndarray, ids: pa.Array) -> bool:
        if self.schema is not None:
            return bool(self.schema["sides"])
        if not self.files.keys().isdisjoint(OF_SIDES):
            return True
        has_table = "nodes" in self.files
        if (
            self.layout.one_sided
            or self.labels_nodes
            or (has_table and self.aim == "dated" and not self.layout.two_sided)
        ):
            return False
        shared = ids.filter(used_by_each(ends, len(ids)).all(0))
        if len(shared) and has_table and self.layout.two_sided:
            cure = "give each side's table with --source-nodes and --target-nodes"
            raise self.tables[0].error(-1, f"{shared[0].as_py()!r:.60} is an id on both sides, but has one row; {cure}")
        if len(shared) and not (has_table or self.layout.two_sided):
            refuse_two_kinds(edges, shared)
        return self.layout.two_sided or (ends.size > 0 and not len(shared))

    def _in_two(self, source: Source, edges: Table, ids: pa.Array) -> tuple[Source, pa.Array]:
        """A side's nodes are those of its own table, or else those that its end names."""
        used, sides = used_by_each(source.edges, len(ids)), []
        labelled = []
        for role, stem, codes, marks in zip(ENDS, OF_SIDES, source.edges, used, strict=True):
            known, side = schema_of(role, self.schema), Side(ids.filter(marks), None)
            if path := self.files.get(stem):
                side = Side(*reversed(self._nodes(path, known, column_of(edges, role))))
                labelled += [role] if any(use.role == "label" for use in self.tables[-1].uses.values()) else []
            elif known and known["features"]:
                raise UserError(f"the model needs the feature {known['features'][0]!r}; give --{role}-nodes")
            to_side(edges, role, codes, ids, side.ids, path.name if path else "")
            sides.append(side)
        source.edges[1] += len(sides[0].ids)

        answered = self.schema["sides"] if self.schema else labelled if self.labels_nodes else [ENDS[0]]
        if self.labels_nodes and len(answered) != 1:
            label = plain_name(self.layout.label_column) or "label"
            raise UserError(f"one of --source-nodes and --target-nodes must have the column {label!r}, and only one")
        nodes = self._blank(sum(len(side.ids) for side in sides))
        if "nodes" in self.files:
            if idle := int((~used.any(0)).sum()):
                self.tables[0].note(f"left out {idle:,} nodes with no edge, as their side is not known")
            nodes = replace(source.nodes, x=source.nodes.x[np.nonzero(used)[1]], y=nodes.y)
        else:
            nodes = joined(sides, ENDS.index(answered[0]) if self.labels_nodes else None, nodes, self.spill.space)
        source = replace(source, nodes=nodes, num_sources=len(sides[0].ids), answered=answered)
        return source, pa.concat_arrays([side.ids for side in sides])


def _check_last_row(table: Table, nodes: Nodes, ends: np.ndarray, last: str) -> None:
    """Reports end with totals, or with a line about themselves."""
    row = len(table) - 1
    if any(row in ends[:, run] for run in runs_of(ends.T)):
        return
    if last.lower().rstrip(":") in WORDS_FOR_TOTAL:
        raise table.error(row, f"{last!r} looks like a row of totals; delete it, or move it up if it is a node")
    if nodes.x.size and np.isnan(nodes.x[row]).all():
        table.note(f"{last!r:.60} has no features and no edges; delete the row if it is no node", row)
