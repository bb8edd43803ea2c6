"""The one place that reads a stored format's number, and brings older data up to date."""

from collections.abc import Callable
from typing import Any


def _checkpoint_with_checksums(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew only its graph, took one part a batch, and chose the best epoch by accuracy or micro-F1."""
    settings = stored["settings"] | {"parts_per_batch": 1}
    if len(stored["schema"]["classes"]) == 2 and not stored["schema"]["multilabel"]:
        settings = settings | {"metric": "accuracy"}
    return stored | {"settings": settings, "checksums": {"edges": stored["trainer"]["sampler"]["graph"]}}


def _checkpoint_with_ranges(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 2 kept a policy beside it in a folder of pieces, and named each for its tensor and range."""
    sampler = stored["trainer"]["sampler"]
    if "pieces" not in (policy := sampler.get("policy", {})):
        return stored
    pieces = [(*key.split(), checksum) for key, checksum in policy["pieces"].items()]
    ranges = [[name, int(first), int(last), checksum] for name, first, last, checksum in pieces]
    policy = {"file": policy["folder"], "ranges": ranges, "updates": policy["updates"], "dropped": policy["dropped"]}
    return stored | {"trainer": stored["trainer"] | {"sampler": sampler | {"policy": policy}}}


def _checkpoint_with_one_metric(stored: dict[str, Any]) -> dict[str, Any]:
    """Up to format 3, two classes were scored by accuracy, and on a user's graph ROC AUC chose the best epoch."""
    settings, schema, log = stored["settings"], stored["schema"], stored["history"]
    if settings.get("metric") or len(schema["classes"]) != 2 or schema["multilabel"]:
        return stored
    if "val_criterion" not in log["best"]:
        return stored | {"settings": settings | {"metric": "accuracy"}}
    names = {"val_criterion": "val_score", "val_score": "val_accuracy", "test_score": "test_accuracy"}
    best, *epochs = ({names.get(key, key): record[key] for key in record} for record in (log["best"], *log["epochs"]))
    return stored | {"history": log | {"best": best, "epochs": epochs}}


def _schema_with_task(schema: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had classes to predict, from numbers with no gaps."""
    kinds = schema["features"] and [{"type": "number", "gaps": False} for _ in schema["features"]]
    return schema | {"version": 2, "task": "classes", "kinds": kinds, "left_out": [], "target": None, "links": None}


def _schema_with_sizes(schema: dict[str, Any]) -> dict[str, Any]:
    """Format 2 read tables by the first rules, knew no sizes, and had a checksum of the links that it was scored on."""
    kept = {key: value for key, value in schema.items() if key != "links"}
    return kept | {"version": 3, "rules": 1, "split_columns": [], "sizes": None}


def _schema_with_events(schema: dict[str, Any]) -> dict[str, Any]:
    """Format 3 had one kind of node, and edges with no features. A time could only split the links."""
    return schema | {"version": 4, "sides": None, "events": False, "edges": None, "time": None}


def _graph_with_types(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held plain graphs, with no times and in the order of their rows."""
    return manifest | {"types": None}


def _history_with_gatherings(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held only messages. They wait, as those of training steps do, and the first reading gathers them."""
    layers = {
        layer: {"messages": table.new_zeros(table.shape), "latest": table, "waiting": len(table)}
        for layer, table in state["tables"].items()
    }
    return {"graph": state["graph"], "layers": layers}


MIGRATIONS: dict[str, list[Callable[[Any], Any]]] = {
    "sampler state": [],
    "checkpoint": [_checkpoint_with_checksums, _checkpoint_with_ranges, _checkpoint_with_one_metric],
    "schema": [_schema_with_task, _schema_with_sizes, _schema_with_events],
    "result": [],
    "history": [_history_with_gatherings],
    "mapped graph": [_graph_with_types],
}
"""For each kind of data, entry i turns format i + 1 into the next. Add to the end, and keep a fixture of the old."""


def current_format(kind: str) -> int:
    return len(MIGRATIONS[kind]) + 1


def upgraded(kind: str, stored: Any, version: Any, name: object) -> Any:
    """`stored`, which has the format `version`, in today's. `name` is what an error calls it."""
    newest = current_format(kind)
    if version not in range(1, newest + 1):
        cure = "upgrade thanos-gnn" if isinstance(version, int) and version > newest else f"it is no {kind} of ours"
        raise ValueError(f"{name} has format {version!r} and this release reads up to format {newest}; {cure}")
    for migrate in MIGRATIONS[kind][int(version) - 1 :]:
        stored = migrate(stored)
    return stored
