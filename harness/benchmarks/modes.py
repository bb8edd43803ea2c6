"""The jobs that PyG's loaders and ours are both timed on: a graph's files as `Data`, and a loader's arguments.

Peers' interpreters load this file too. Types and times are synthetic, and are laid over whatever graph is given.
"""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from thanos_gnn.harness.benchmarks.peers import Files, load

NODE_TYPES = "abc"
YEAR = 365 * 86_400 * 10**9


@cache
def data_of(files: Files, mode: str) -> Data | HeteroData:
    """Edges are sorted by target and then by time, which PyG can be told."""
    indptr = np.load(f"{files.folder}/indptr.npy")
    targets = np.arange(len(indptr) - 1, dtype=np.int32).repeat(np.diff(indptr))
    sources, x, y = np.load(f"{files.folder}/indices.npy"), load(files, "x"), load(files, "y")
    if mode == "typed":
        return _typed(x, y, indptr, sources, targets).to(files.device)
    data = Data(x=x, y=y, edge_index=torch.from_numpy(np.stack([sources, targets], dtype=np.int64)))
    if mode == "temporal":  # each row's edges are spread evenly over a year
        times = np.arange(len(targets)) - indptr[targets]
        times *= (YEAR // np.maximum(np.diff(indptr), 1))[targets]
        data.edge_time = torch.from_numpy(times)
    return data.to(files.device)


def _typed(x: Tensor, y: Tensor, indptr: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> HeteroData:
    """Each third of the nodes is a type, which makes nine types of edge."""
    data, parts = HeteroData(), dict(zip(NODE_TYPES, pairwise(np.linspace(0, len(x), 4, dtype=int)), strict=True))
    for name, (first, last) in parts.items():
        data[name].update({"x": x[first:last], "y": y[first:last]})
        ends = sources[indptr[first] : indptr[last]], targets[indptr[first] : indptr[last]]
        for source, (low, high) in parts.items():
            inside = (low <= ends[0]) & (ends[0] < high)
            data[source, "to", name].edge_index = torch.from_numpy(
                np.stack([ends[0][inside] - low, ends[1][inside] - first], dtype=np.int64)
            )
    return data


def arguments_of(data: Any, mode: str, train: Tensor, batch_size: int) -> dict[str, Any]:
    """The inputs come from the `train` nodes, and are shuffled in full batches."""
    generator = torch.Generator().manual_seed(0)
    if mode == "links":  # each node's first edge, or that of the next node that has one
        edges = data.edge_index
        firsts = torch.searchsorted(edges[1], train).clamp(max=edges.shape[1] - 1)
        inputs = {"edge_label_index": edges[:, firsts], "neg_sampling": "binary"}
    elif mode == "typed":
        train = train[train < data[NODE_TYPES[0]].num_nodes]
        inputs = {"input_nodes": (NODE_TYPES[0], train)}
    elif mode == "temporal":
        times = torch.randint(YEAR, train.shape, generator=generator).to(train.device)
        inputs = {"input_nodes": train, "input_time": times, "time_attr": "edge_time"}
    else:
        inputs = {"input_nodes": train}
    return inputs | {"batch_size": min(batch_size, len(train)), "shuffle": True, "drop_last": True, "is_sorted": True}


def epoch(loader: Any, learns: bool = False) -> Iterator[tuple[int, int]]:
    """A user's loop. It yields each batch's nodes and edges."""
    for batch in loader:
        if learns:
            loader.update(batch)
        if isinstance(batch, Data):
            yield batch.x.shape[0], batch.edge_index.shape[1]
        else:
            yield (
                sum(nodes["x"].shape[0] for nodes in batch.node_stores),
                sum(edges["e_id"].shape[0] for edges in batch.edge_stores),
            )
