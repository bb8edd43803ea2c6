"""A whole `Dataset` as a folder that is mapped into memory: `thanos-gnn convert` writes it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from thanos_gnn.harness.datasets.dataset import PARTS, Column, Dataset, checksum
from thanos_gnn.harness.datasets.edges import simple_graph
from thanos_gnn.harness.datasets.events import ARRAYS, Events
from thanos_gnn.harness.datasets.memory import Workspace
from thanos_gnn.harness.datasets.schema import check_version
from thanos_gnn.harness.datasets.structure import structural_features
from thanos_gnn.harness.errors import UserError, blaming_options
from thanos_gnn.harness.reporting.console import progress
from thanos_gnn.sampler import Graph
from thanos_gnn.sampler.memory import runs_of
from thanos_gnn.sampler.store.folder import MANIFEST, Folder, write_folder

_TENSORS = ("x", "y", *PARTS)
_ALL_LINKS = "all_links"
_FACTS = ("classes", "synthetic", "schema", "directed", "notes")
_READ_ALIKE = (
    "task",
    "num_features",
    "features",
    "kinds",
    "mean",
    "std",
    "classes",
    "multilabel",
    "sides",
    "events",
    "edges",
    "time",
)


class Ids(Sequence[str]):
    """Texts that lie end to end as UTF-8, and are decoded only when they are asked for."""

    def __init__(self, text: np.ndarray, offsets: np.ndarray) -> None:
        self.text, self.offsets = text, offsets

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, node: Any) -> Any:
        if isinstance(at := range(len(self))[node], range):
            return [self[number] for number in at]
        return self.text[self.offsets[at] : self.offsets[at + 1]].tobytes().decode()

    def __arrow_array__(self, type: Any = None) -> Any:
        import pyarrow as pa

        whole = pa.LargeStringArray.from_buffers(len(self), pa.py_buffer(self.offsets), pa.py_buffer(self.text))
        try:
            whole.validate(full=True)  # pyarrow would follow any offset
        except pa.ArrowException as error:
            raise UserError(f"the graph's ids are damaged ({error}); run `thanos-gnn convert` again") from None
        return pa.chunked_array(
            [whole[first : first + 2**20].cast(pa.string()) for first in range(0, len(self), 2**20)]
        )

    def __repr__(self) -> str:
        return f"Ids({checksum(self.text, self.offsets)})"


def is_mapped(name: str) -> bool:
    """By any two of its files, so that one which has lost a file is called damaged."""
    folder = Path(name).expanduser() if name.startswith("~/") else Path(name)
    return sum((folder / file).is_file() for file in (MANIFEST, "indptr.npy", "degrees.npy")) > 1


def write_mapped(dataset: Dataset, path: Path, half: bool) -> None:
    """Where links are held out, a sub-folder has what differs when all of them carry messages."""
    arrays = {name: getattr(dataset, name).numpy() for name in _TENSORS}
    if dataset.links is not None:
        arrays["links"] = dataset.links.numpy()
    if dataset.events is not None:
        arrays |= {f"event_{name}": values.numpy() for name, values in dataset.events.arrays.items()}
    if dataset.ids is not None:
        lengths = np.fromiter((len(node.encode()) for node in dataset.ids), np.int64, len(dataset.ids))
        arrays["ids"] = np.frombuffer("".join(dataset.ids).encode(), np.uint8)
        arrays["id_offsets"] = np.concatenate([[0], lengths.cumsum()])
    _write(dataset, arrays, path, half)
    if dataset.links is not None and dataset.events is None and len(dataset.test):
        whole = _with_all_links(dataset, Workspace(path.parent))
        changed = [name for name in _TENSORS if getattr(whole, name) is not getattr(dataset, name)]
        _write(whole, {name: getattr(whole, name).numpy() for name in changed}, path / _ALL_LINKS, half)


def _with_all_links(dataset: Dataset, space: Workspace) -> Dataset:
    """As its files are read for a trained model."""
    assert dataset.links is not None
    graph = simple_graph(dataset.links.numpy(), len(dataset.x), not dataset.directed, space)
    x = dataset.x if dataset.schema["num_features"] else torch.from_numpy(structural_features(graph, dataset.ids))
    train, empty = torch.arange(dataset.links.shape[1]), torch.arange(0)
    return replace(dataset, graph=graph, x=x, train=train, val=empty, test=empty)


def _write(dataset: Dataset, arrays: dict[str, np.ndarray], path: Path, half: bool) -> None:
    """Its graph, its facts and these of its arrays."""
    graph, checksums = dataset.graph, dict(dataset.checksums)
    types = {name: values.dtype for name, values in arrays.items()}
    if half:
        checksums["features"] += " in 16 bits"
    if half and (x := arrays.get("x")) is not None:
        if (largest := max(np.abs(x[rows]).max() for rows in runs_of(x))) > np.finfo(np.float16).max:
            raise UserError(f"a feature is as large as {largest:g}, and 16 bits end at 65504; leave out --half")
        types["x"] = np.dtype(np.float16)
    facts = {name: getattr(dataset, name) for name in _FACTS} | {"columns": dataset.columns, "checksums": checksums}
    facts["num_sources"] = dataset.num_sources
    size = sum(values.size * types[name].itemsize for name, values in arrays.items())
    size += graph.indices.nbytes + graph.offsets.nbytes + graph.padded_degrees.nbytes
    Workspace(path.parent).require(size, dataset.label)
    with progress("writing the graph", size, "B") as bar:
        write_folder(path, graph, arrays, {"dataset": facts}, types, bar.update)


def open_mapped(name: str, task: str, directed: bool, trained: dict[str, Any] | None) -> Dataset:
    """`trained` is the schema of a model that is to read it. Its features are already in their final units."""
    with blaming_options():
        folder = Folder(name)
    if "dataset" not in folder.manifest:
        raise UserError(f"{name} holds a graph, but no task; give a folder from `thanos-gnn convert`")
    facts = folder.manifest["dataset"]
    schema = check_version(facts["schema"])
    _check_reading(name, facts, schema, task, directed, trained)
    if trained is None and not all(len(folder[part]) for part in PARTS):
        raise UserError(f"{name} was converted for predicting, and has no split; convert it again without --like")
    with blaming_options():
        holds_out = task == "links" and len(folder["test"]) and not schema["events"]
        current = _all_links(folder) if trained and holds_out else folder
        graph = Graph.open(current.path)
    stored: dict[str, Any] = {key: facts[key] for key in _FACTS} | {"schema": trained or schema}
    stored |= {key: current[key] if key in current else folder[key] for key in _TENSORS}
    dataset = Dataset(
        name=name,
        graph=graph,
        ids=Ids(folder["ids"].numpy(), folder["id_offsets"].numpy()) if "ids" in folder else None,
        links=folder["links"] if task == "links" else None,
        columns=[Column(*column) for column in facts["columns"]],
        events=Events(graph, *(folder[f"event_{name}"] for name in ARRAYS)) if schema["events"] else None,
        num_sources=facts.get("num_sources"),
        **stored,
    )
    vars(dataset)["checksums"] = current.manifest["dataset"]["checksums"]
    return dataset


def _check_reading(
    name: str, facts: dict[str, Any], schema: dict[str, Any], task: str, directed: bool, trained: dict[str, Any] | None
) -> None:
    if task != schema["task"]:
        cure = f"give --task {schema['task']}, or convert it again"
        raise UserError(f"{name} was converted for --task {schema['task']}, not {task}; {cure}")
    if directed and not facts["directed"]:
        raise UserError(f"the edges of {name} were mirrored; convert it again with --directed, or leave that out")
    if differing := [key for key in _READ_ALIKE if trained is not None and trained[key] != schema[key]]:
        raise UserError(
            f"{name} differs from the model's graph in its {differing[0].replace('_', ' ')}; "
            "convert it with --like and the run's folder, or give the files that it was converted from"
        )


def _all_links(folder: Folder) -> Folder:
    inner = Folder(folder.path / _ALL_LINKS)
    links, expected = (each.manifest.get("dataset", {}).get("checksums", {}).get("edges") for each in (inner, folder))
    if links != expected:
        raise folder.damaged(f"{_ALL_LINKS} belongs to another graph")
    return inner
