"""The table of named data sets, and the steps that every graph takes on its way to a `Dataset`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from thanos_gnn.harness.datasets import public
from thanos_gnn.harness.datasets.cache import cached
from thanos_gnn.harness.datasets.csv_folder import read_csv_folder
from thanos_gnn.harness.datasets.dataset import Dataset, Nodes, Source, Split
from thanos_gnn.harness.datasets.edges import simple_graph
from thanos_gnn.harness.datasets.npz import read_npz
from thanos_gnn.harness.datasets.products_shaped import products_shaped
from thanos_gnn.harness.datasets.schema import check_version, describe, features_for, labels_for
from thanos_gnn.harness.datasets.splits import labelled, random_split, split_by_class
from thanos_gnn.harness.errors import UserError
from thanos_gnn.sampler import Graph


@dataclass(frozen=True)
class Entry:
    read: Callable[..., Source]
    """Takes the data root or, if `synthetic`, the scale."""
    split: Callable[[np.ndarray, np.random.Generator], Split] = random_split
    """Used where `read` gives no split."""
    synthetic: bool = False
    cache: bool = True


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
    "ppi": Entry(public.ppi),
    "humloc": Entry(public.humloc, cache=False),
    "ogbn-arxiv": Entry(partial(public.ogbn, "arxiv", "time")),
    "ogbn-products": Entry(partial(public.ogbn, "products", "sales_ranking", undirected=True)),
    "products-shaped": Entry(products_shaped, synthetic=True),
}


def load_dataset(
    name: str,
    data_root: Path,
    *,
    scale: float = 1.0,
    seed: int = 0,
    directed: bool = False,
    schema: dict[str, Any] | None = None,
) -> Dataset:
    """The data set `name`: a key of `DATASETS`, a folder of CSV files or an `.npz`.

    `scale` sizes a generated graph. `seed` seeds the split, where the data set brings none. With the
    `schema` of a trained model, features and classes are read as in training, and no label is needed.
    """
    name, entry = str(name), DATASETS.get(str(name))
    synthetic = entry is not None and entry.synthetic
    if not (math.isfinite(scale) and scale > 0):
        raise UserError(f"--scale must be a positive number; got {scale}")
    if scale != 1 and not synthetic:
        raise UserError(f"--scale sizes only generated graphs; leave it out for {name}")
    if seed < 0:
        raise UserError(f"--seed must be 0 or more; got {seed}")
    if schema is not None:
        schema = check_version(schema)

    if entry:
        graph, nodes = _named(name, entry, Path(data_root).expanduser(), scale, directed)
    else:
        graph, nodes = _simplify(_own(name, schema), directed)
    y = nodes.y if schema is None else labels_for(schema, nodes)
    split = nodes.split or (entry.split if entry else random_split)(y, np.random.default_rng(seed))
    train, val, test = (np.sort(ids[labelled(y)[ids]]).astype(np.int64, copy=False) for ids in split)
    if schema is None:
        _check_trainable(name, nodes, (train, val, test))
        schema = describe(nodes, train)
    return Dataset(
        name=name,
        graph=graph,
        x=torch.from_numpy(features_for(schema, nodes, name)),
        y=torch.from_numpy(y).long() if y.ndim == 1 else torch.from_numpy(y).float().clamp_(min=0),
        train=torch.from_numpy(train),
        val=torch.from_numpy(val),
        test=torch.from_numpy(test),
        classes=schema["classes"],
        ids=nodes.ids,
        synthetic=synthetic,
        schema=schema,
    )


def _named(name: str, entry: Entry, root: Path, scale: float, directed: bool) -> tuple[Graph, Nodes]:
    if entry.synthetic:
        return cached(root, f"{name}-{float(scale)}", lambda: _simplify(entry.read(scale), directed=False))

    def build() -> tuple[Graph, Nodes]:
        try:
            graph, nodes = _simplify(entry.read(root), directed)
        except (UserError, ImportError, MemoryError):
            raise
        except Exception as error:  # each library has its own errors for a damaged file
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise UserError(
                f"cannot read the files of {name} under {root} ({cause:.200}); "
                "replace them, or move them away to download them again"
            ) from error
        return graph, replace(nodes, x=np.ascontiguousarray(nodes.x, np.float32))

    return cached(root, f"{name}-directed" if directed else name, build) if entry.cache else build()


def _own(name: str, schema: dict[str, Any] | None) -> Source:
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if name and path.is_dir():
        return read_csv_folder(path, schema)
    if not path.is_file():
        raise UserError(
            f"{name!r} is neither a data set nor a path that exists; give a folder of CSV files, an .npz, "
            f"or one of {', '.join(DATASETS)}"
        )
    if path.suffix.lower() != ".npz":
        raise UserError(f"{path} is not an .npz; for CSV, give the folder that holds nodes.csv and edges.csv")
    return read_npz(path, need_labels=schema is None)


def _simplify(source: Source, directed: bool) -> tuple[Graph, Nodes]:
    mirror = source.undirected or not directed
    return simple_graph(source.edges, len(source.nodes.x), mirror), source.nodes


def _check_trainable(name: str, nodes: Nodes, split: Split) -> None:
    count = int(labelled(nodes.y).sum())
    if count < 3:
        raise UserError(f"{name} has {count} labelled nodes; label at least 3, to train, validate and test")
    for part, ids in zip(("train", "val", "test"), split, strict=True):
        if not len(ids):
            raise UserError(
                f"{name} has no labelled node in its {part} split; put some there, "
                "or leave the split out to get a random 60/20/20 one"
            )
    if nodes.y.ndim == 1 and np.ptp(nodes.y[labelled(nodes.y)]) == 0:
        raise UserError(f"all labelled nodes of {name} have the same label; label nodes of a second class")
