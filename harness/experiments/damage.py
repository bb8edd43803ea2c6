"""Synthetic changes to a real graph. Each returns the changed data set, and a mask of what it changed."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.harness.datasets import Dataset
from thanos_gnn.harness.datasets.edges import simple_graph
from thanos_gnn.harness.errors import UserError

SHARE = 0.1
COMPONENTS = 96


def corrupt(dataset: Dataset, magnitude: float, seed: int) -> tuple[Dataset, Tensor]:
    """Replace the features of `SHARE` of the nodes with Gaussian noise, `magnitude` times the features' root mean
    square. Also returns the mask of those nodes. Magnitude 0 marks the same nodes and leaves them as they are."""
    generator = torch.Generator().manual_seed(seed)
    x, count = dataset.x.clone(), round(SHARE * len(dataset.x))
    marked = torch.randperm(len(x), generator=generator) < count
    if magnitude:
        x[marked] = magnitude * x.square().mean().sqrt() * torch.randn(count, x.shape[1], generator=generator)
    return replace(dataset, x=x), marked


def principal_components(dataset: Dataset) -> Dataset:
    """With the features' first few, at unit scale. No label is read."""
    x = dataset.x - dataset.x.mean(0)
    x = x @ torch.linalg.eigh(x.T @ x).eigenvectors[:, -COMPONENTS:]
    return replace(dataset, x=x / x.std().clamp(min=1e-30))


def wrong_edges(dataset: Dataset, count: float, seed: int) -> tuple[Dataset, Tensor]:
    """`count` edges between random nodes for each real one. The mask is of those."""
    real, nodes, mirror = dataset.graph.edge_index(), len(dataset.x), not dataset.directed
    added = np.random.default_rng(seed).integers(nodes, size=(2, round(count * real.shape[1] / (1 + mirror))))
    graph = simple_graph(np.concatenate([real.numpy(), added], axis=1), nodes, mirror)
    now, before = (sources * nodes + targets for sources, targets in (graph.edge_index(), real))
    return replace(dataset, graph=graph), ~torch.isin(now, before)


def unusual_signal(dataset: Dataset, magnitude: float, seed: int) -> tuple[Dataset, Tensor]:
    """As in fraud: `SHARE` of the nodes are shifted one way, by `magnitude` times a row's usual length, and a node's
    class is whether more than that share of its neighbours are such. The mask is of the edges from those."""
    generator, (sources, targets) = torch.Generator().manual_seed(seed), dataset.graph.edge_index()
    marked = torch.randperm(len(dataset.x), generator=generator) < round(SHARE * len(dataset.x))
    shift = magnitude * dataset.x.square().mean().sqrt() * torch.randn(dataset.x.shape[1], generator=generator)
    y = (torch.bincount(targets[marked[sources]], minlength=len(marked)) > SHARE * dataset.graph.degrees).long()
    if dataset.schema["task"] != "classes":
        raise UserError("this experiment makes classes; leave out --task")
    changed = replace(dataset, x=dataset.x + marked[:, None] * shift, y=y, classes=["0", "1"], synthetic=True)
    return changed, marked[sources]
