"""Which tables make up a graph: those of a folder, or DataFrames."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from thanos_gnn.harness.datasets.dataset import ENDS, FILES, Layout, Source
from thanos_gnn.harness.datasets.memory import Workspace
from thanos_gnn.harness.datasets.tables.files import SUFFIXES, find_table
from thanos_gnn.harness.datasets.tables.frames import Frame
from thanos_gnn.harness.datasets.tables.reading import OF_SIDES, Files, Reading
from thanos_gnn.harness.datasets.tables.sides import schema_of
from thanos_gnn.harness.datasets.tables.spill import Spill
from thanos_gnn.harness.datasets.tables.table import plain_name
from thanos_gnn.harness.errors import UserError


def read_tables(folder: Path, layout: Layout, task: str, schema: dict[str, Any] | None, space: Workspace) -> Source:
    files: Files = {stem: path for stem in FILES if (path := layout.file(folder, stem))}
    has_sides = not files.keys().isdisjoint(OF_SIDES)
    for stem in ("edges",) if has_sides else ("nodes", "edges"):
        files |= {} if stem in files or not (path := find_table(folder, stem)) else {stem: path}
    needs_nodes = schema["num_features"] if schema else task != "links" and "labels" not in files
    if "edges" not in files or (needs_nodes and not has_sides and "nodes" not in files and not _had_sides(schema)):
        stem = "nodes" if "edges" in files else "edges"
        raise UserError(
            f"{folder} has no {stem}.csv, nor {stem} with any of {', '.join(SUFFIXES[1:])}; name the file with --{stem}"
            + (", or use --labels, or --task links, which needs only edges" if stem == "nodes" and not schema else "")
        )
    spill = Spill(space)
    with space.naming_full_disk():
        source = Reading(files, layout, task, schema, spill).source()
    spill.release()
    return source


def read_frames(
    nodes: Any, edges: Any, layout: Layout, schema: dict[str, Any]
) -> tuple[Source, dict[str, dict[str, Any]]]:
    """DataFrames for a trained model, where `nodes` may be a pair, one for each side.

    With them comes each end's ids as the frames have them, by their texts.
    """
    is_pair = isinstance(nodes, tuple | list) and len(nodes) == len(OF_SIDES)
    if _had_sides(schema) and not is_pair:
        raise TypeError("nodes must be a pair for this model: the sources' DataFrame and the targets', or None for one")
    given = dict(zip(OF_SIDES, nodes, strict=True)) if is_pair else {"nodes": nodes}
    is_needed = bool(schema["num_features"]) and "nodes" in given
    files = {stem: Frame(stem, frame) for stem, frame in given.items() if frame is not None or is_needed}
    files["edges"] = Frame("edges", edges)
    source = Reading(files, layout, schema["task"], schema, Spill(Workspace())).source()
    texts, cut, own = source.nodes.ids or [], source.num_sources, {}
    for role, stem, ids in zip(ENDS, OF_SIDES, (texts[:cut], texts[cut:]), strict=True):
        frame = files.get(stem) or files.get("nodes") or files["edges"]
        name = next(each.name for each in source.columns if each.file == frame.name and each.role in ("id", role))
        values = next(values for header, values in frame.columns() if plain_name(header) == name)
        if frame.name == "edges" or len(values) != len(ids) or (cut is not None and frame.name == "nodes"):
            kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
            is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
            values = pa.array(ids, pa.string())
            with suppress(pa.ArrowInvalid):  # the other end may have words
                values = values.cast(kind if is_number else pa.string())
        own[role] = dict(zip(ids, values.to_pylist(), strict=True))
    return source, own


def _had_sides(schema: dict[str, Any] | None) -> bool:
    """Whether a model's features came from a table for each side."""
    return any((schema_of(role, schema) or {}).get("features") for role in ENDS)
