"""PyG's contenders. `worker.py` loads this file in PyG's own interpreter, which lacks this package."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Step = Callable[[Tensor], tuple[int, int]]


@cache
def _load(folder: str, name: str, dtype: str | None = None) -> Tensor:
    """Converted by NumPy, so that every contender's graph lies in the same kind of pages."""
    return torch.from_numpy(np.asarray(np.load(f"{folder}/{name}.npy"), dtype))


def pyg_lib(folder: str, fanouts: list[int], weighted: bool, form: str) -> Step:
    """`form` is the type of ids. Edge ids are not asked for, which saves time."""
    from pyg_lib.sampler import neighbor_sample

    indptr, indices = _load(folder, "indptr", form), _load(folder, "indices", form)
    weights = _load(folder, "weights") if weighted else None

    def step(seeds: Tensor) -> tuple[int, int]:
        sources, _, nodes, *_ = neighbor_sample(
            indptr, indices, seeds.to(indices.dtype), fanouts, edge_weight=weights, csc=True, return_edge_id=False
        )
        return len(nodes), len(sources)

    return step


def torch_sparse(folder: str, fanouts: list[int], weighted: bool, form: str) -> Step:
    """It takes no weights, and no ids but int64."""
    import torch_sparse  # noqa: F401  (registers the operator)

    indptr, indices = _load(folder, "indptr", form), _load(folder, "indices", form)

    def step(seeds: Tensor) -> tuple[int, int]:
        nodes, sources, *_ = torch.ops.torch_sparse.neighbor_sample(indptr, indices, seeds, fanouts, False, True)
        return len(nodes), len(sources)

    return step


@cache
def _loader(folder: str, fanouts: tuple[int, ...]) -> Any:
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader

    degrees = np.diff(np.load(f"{folder}/indptr.npy"))
    targets = np.arange(len(degrees), dtype=np.int32).repeat(degrees)
    edge_index = np.stack([np.load(f"{folder}/indices.npy"), targets], dtype=np.int64)
    data = Data(x=_load(folder, "x"), y=_load(folder, "y"), edge_index=torch.from_numpy(edge_index))
    return NeighborLoader(data, list(fanouts), is_sorted=True)


def training(folder: str, fanouts: list[int], sizes: list[int], dropout: float, lr: float, form: str) -> Step:
    """A step on `NeighborLoader`'s batch, with PyG's own model or with layers that compute only their targets.

    Both take a plain sum or mean of the neighbours, which spares them the work of GCN's normalisation.
    """
    from torch_geometric.nn import GCN, SimpleConv

    loader = _loader(folder, tuple(fanouts))
    inputs, hidden, classes = sizes
    stock = form == "trim_to_layer"
    if stock:
        model = GCN(inputs, hidden, 2, classes, dropout, normalize=False)
    else:
        model, mean = nn.ModuleList([nn.Linear(inputs, hidden), nn.Linear(hidden, classes)]), SimpleConv("mean")
    optimizer = torch.optim.Adam(model.parameters(), lr, fused=True)

    def step(seeds: Tensor) -> tuple[int, int]:
        batch = loader(seeds)
        x, edge_index, nodes, edges = batch.x, batch.edge_index, batch.num_sampled_nodes, batch.num_sampled_edges
        if stock:
            logits = model(x, edge_index, num_sampled_nodes_per_hop=nodes, num_sampled_edges_per_hop=edges)
        else:
            h = model[0](mean((x, x[: nodes[0] + nodes[1]]), edge_index))
            h = nn.functional.dropout(h.relu_(), dropout)
            logits = model[1](mean((h, h[: nodes[0]]), edge_index[:, : edges[0]]))
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits[: len(seeds)], batch.y[: len(seeds)]).backward()
        optimizer.step()
        return sum(nodes), sum(edges)

    return step
