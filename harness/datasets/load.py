"""The table of named data sets, and the way from any name or path to a `Dataset`."""

import errno
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from thanos_gnn.harness.datasets import public
from thanos_gnn.harness.datasets.cache import cached
from thanos_gnn.harness.datasets.dataset import FILES, Dataset, Layout, Nodes, Source, Split
from thanos_gnn.harness.datasets.drift import drift_notes
from thanos_gnn.harness.datasets.edges import simple_graph
from thanos_gnn.harness.datasets.mapped import is_mapped, open_mapped
from thanos_gnn.harness.datasets.memory import Workspace
from thanos_gnn.harness.datasets.npz import read_npz
from thanos_gnn.harness.datasets.prepare import Preparation
from thanos_gnn.harness.datasets.products_shaped import products_shaped
from thanos_gnn.harness.datasets.schema import RULES, check_version
from thanos_gnn.harness.datasets.splits import random_split, split_by_class
from thanos_gnn.harness.errors import UserError, look_up
from thanos_gnn.harness.reporting.console import say
from thanos_gnn.harness.reporting.files import StrPath
from thanos_gnn.sampler import Graph

TARGETS = ("classes", "regression", "links")


@dataclass(frozen=True)
class Entry:
    read: Callable[..., Source]
    """Takes the data root or, if `synthetic`, the scale."""
    split: Callable[[np.ndarray, np.random.Generator], Split] = random_split
    """Used where `read` gives no split."""
    synthetic: bool = False
    cache: bool = True
    large: bool = False
    """Whether `read` also takes a `Workspace` for its arrays."""


DATASETS = {
    "cora": Entry(partial(public.planetoid, "Cora")),
    "citeseer": Entry(partial(public.planetoid, "CiteSeer")),
    "pubmed": Entry(partial(public.planetoid, "PubMed")),
    "chameleon": Entry(partial(public.wikipedia, "chameleon")),
    "squirrel": Entry(partial(public.wikipedia, "squirrel")),
    "chameleon-filtered": Entry(partial(public.wikipedia_filtered, "chameleon"), cache=False),
    "squirrel-filtered": Entry(partial(public.wikipedia_filtered, "squirrel"), cache=False),
    "corafull": Entry(public.corafull, split_by_class),
    "amazon-computers": Entry(public.amazon_computers),
    "github": Entry(public.github, cache=False),
    "tolokers": Entry(public.tolokers, cache=False),
    "cornell5": Entry(public.cornell5),
    "ppi": Entry(public.ppi),
    "humloc": Entry(public.humloc, cache=False),
    "ogbn-arxiv": Entry(partial(public.ogbn, "arxiv", "time")),
    "ogbn-products": Entry(partial(public.ogbn, "products", "sales_ranking", undirected=True)),
    "ogbn-papers100M": Entry(public.papers100m, cache=False, large=True),
    "products-shaped": Entry(products_shaped, synthetic=True, large=True),
}
"""The named data sets, and how each is read."""


def load_dataset(
    name: StrPath,
    data_root: StrPath,
    *,
    scale: float = 1.0,
    seed: int = 0,
    directed: bool = False,
    schema: dict[str, Any] | None = None,
    task: str = "classes",
    split: int = 0,
    layout: Layout | None = None,
    refit: bool = False,
    quiet: bool = False,
    scratch: StrPath | None = None,
) -> Dataset:
    """The data set `name`, for one of `TARGETS`: a key of `DATASETS`, an `.npz`, or a folder of tables or mapped.

    `scale` sizes a generated graph. `seed` seeds the split, where the data set brings none, and `split` picks one
    where it brings several. `layout` names a user's files and columns. With the `schema` of a trained model, features
    and classes are read as in training, no label is needed and no link is held out; with `refit` too, it only says
    what each column is. Notes on the files go to standard error unless `quiet`. With a `scratch` folder, the edges and
    features are kept in nameless files there, and not in memory.
    """
    name, layout = os.fspath(name), layout or Layout()
    entry = DATASETS.get(name)
    synthetic = entry is not None and entry.synthetic
    if schema is not None:
        schema = check_version(schema)
        task = schema["task"]
    mapped = not entry and is_mapped(name)
    _check_options(name, synthetic, 1 if mapped and schema else scale, seed, task, split, layout)
    trained, rng = None if refit else schema, np.random.default_rng(seed)
    if trained:
        layout = replace(layout, labels="")
    elif task != "links" and not layout.labels and layout.time_column.lower() not in ("", "none"):
        raise UserError("--time-column needs something to predict at a time; give --labels or --task links")

    if mapped:
        if schema is None:
            layout.refuse(f"{name} was converted, and has no columns")
            if split:
                raise UserError(f"{name} has the one split that it was converted with; give --split to convert")
        dataset = open_mapped(name, task, directed, trained)
        if trained and trained["num_features"] and trained["mean"] is None:  # an array is stored as it came
            drifts, known = drift_notes(trained, dataset.x.numpy(), name), "\n".join(dataset.notes)
            dataset.notes.extend(note for note in drifts if note.removeprefix(name) not in known)
        return dataset
    space = Workspace(None if scratch is None else Path(scratch))
    graph: Graph | None
    if entry:
        if schema is None:
            _check_name(name, layout)
        graph, nodes = _named(name, entry, Path(data_root).expanduser(), scale, directed, space)
        source = Source(graph.edge_index().numpy() if task == "links" else np.empty((2, 0)), nodes)
    else:
        graph, source = None, _from_path(name, layout, task, schema, space)
    otherwise, rules = entry.split if entry else random_split, schema["rules"] if schema else RULES
    way = Preparation(name, task, directed, trained, space, rng, split, otherwise, rules)
    dataset = way.prepared(source, graph, schema["events"] if schema else None)
    dataset = replace(dataset, synthetic=True) if synthetic else dataset
    for note in () if quiet else dataset.notes:
        say(note)
    return dataset


def _check_options(name: str, synthetic: bool, scale: float, seed: int, task: str, split: int, layout: Layout) -> None:
    if not (math.isfinite(scale) and scale > 0):
        raise UserError(f"--scale must be a positive number; got {scale}")
    if scale != 1 and not synthetic:
        raise UserError(f"--scale sizes only generated graphs; leave it out for {name}")
    if seed < 0:
        raise UserError(f"--seed must be 0 or more; got {seed}")
    look_up("task", task, dict.fromkeys(TARGETS))
    if task == "regression" and name in DATASETS:
        raise UserError(f"{name} has classes, and no number to predict; leave out --task regression")
    if task == "links" and split:
        raise UserError("--split picks a split of the nodes; leave it out for --task links")
    if task == "links" and layout.labels:
        raise UserError("--task links learns the edges themselves; leave out --labels, or the task")


def _check_name(name: str, layout: Layout) -> None:
    if is_mapped(name) or any(path.name.lower().startswith("edges") for path in Path(name).glob("*")):
        raise UserError(
            f"{name} is a named data set, and a folder here holds a graph under that name; "
            f"write ./{name} for the folder, or rename it"
        )
    layout.refuse(f"{name} is a named data set")


def _named(name: str, entry: Entry, root: Path, scale: float, directed: bool, space: Workspace) -> tuple[Graph, Nodes]:
    read = partial(entry.read, space=space) if entry.large else entry.read

    def build() -> tuple[Graph, Nodes]:
        if entry.synthetic:
            return _simplify(read(scale), False, space)
        try:
            graph, nodes = _simplify(read(root), directed, space)
        except (UserError, ImportError, MemoryError):
            raise
        except Exception as error:  # each library has its own errors for a damaged file
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise UserError(
                f"cannot read the files of {name} under {root} ({cause:.200}); "
                "replace them, or move them away to download them again"
            ) from error
        return graph, replace(nodes, x=space.contiguous(nodes.x, np.float32))

    if not entry.cache or space.folder is not None:  # a cache is read into memory
        return build()
    if entry.synthetic:
        return cached(root, f"{name}-{float(scale)}", build, generated=True)
    return cached(root, f"{name}-directed" if directed else name, build)


def _from_path(name: str, layout: Layout, task: str, schema: dict[str, Any] | None, space: Workspace) -> Source:
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if not (name and path.exists()):
        raise UserError(
            f"{name!r} is neither a data set nor a path that exists; give a folder of tables, an .npz, "
            f"or one of {', '.join(DATASETS)}"
        )
    if path.is_file() and path.suffix.lower() == ".npz":
        if schema is None:
            layout.refuse(f"{path} has arrays and no columns")
        return read_npz(path, need_labels=schema is None and task != "links", task=task, space=space)
    if path.is_file():
        if layout.edges or not (
            task == "links" or (schema and schema["events"]) or any(getattr(layout, f) for f in FILES)
        ):
            raise UserError(
                f"{path} is not an .npz; give the folder that holds the tables of nodes and edges, name them with "
                "--nodes and --edges, or give --task links if this is a list of edges"
            )
        layout = replace(layout, edges=str(path.absolute()))
    from thanos_gnn.harness.datasets.tables.folder import read_tables  # here, so that timed processes load no pyarrow

    return read_tables(path, layout, task, schema, space)


def _simplify(source: Source, directed: bool, space: Workspace) -> tuple[Graph, Nodes]:
    mirror = source.undirected or not directed
    return simple_graph(source.edges, len(source.nodes.x), mirror, space), source.nodes
