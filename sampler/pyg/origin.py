"""From a PyG batch back to the `Batch` that it was drawn as, so that the sampler can learn from it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.memory import table
from thanos_gnn.sampler.pyg.subgraph import Subgraph


@dataclass
class Origin:
    batch: Batch
    order: Any
    """`Edges.drawn`; on a typed graph, a dict by type."""
    nodes: dict[str, Any] | None = None
    """On a typed graph, each type's `Nodes.drawn`."""

    @classmethod
    def of(cls, sub: Subgraph) -> "Origin | None":
        if sub.batch is None:
            return None
        if None in sub.nodes:
            return cls(sub.batch, sub.edges[None].drawn)
        edges, nodes = sub.edges.items(), sub.nodes.items()
        return cls(sub.batch, {key: own.drawn for key, own in edges}, {key: own.drawn for key, own in nodes})

    def update(self, sampler: Sampler, data: Data | HeteroData, h: Any, edge_weight: Any) -> None:
        if not sampler.learns and (h is None or self.nodes is not None):
            return sampler.update(self.batch, torch.empty(0))
        weight = None if edge_weight is None else self.as_drawn("edge_weight", edge_weight, absent=1)
        h = self._features(data) if h is None else h
        sampler.update(self.batch, h if self.nodes is None else self._joined(h, self.nodes), weight)

    def _features(self, data: Any) -> Any:
        if self.nodes is None:
            x = None if data.x is None else data.x.to_dense()
        else:
            x = {key: own.x.to_dense() for key, own in data.node_items() if "x" in own and key in self.nodes} or None
        if x is None:
            raise ValueError("the batch has no x to learn from: call update(batch, h)")
        return x

    def _joined(self, h: Any, nodes: dict[str, Tensor]) -> Tensor:
        """A row of the graph has sources of one type, so padding the narrower types with zeros changes no reward."""
        given = {key: checks.as_tensor(f"h[{key!r}]", own).detach() for key, own in _by_type("h", h, nodes).items()}
        widths = {key: math.prod(own.shape[1:]) for key, own in given.items()}
        device = next((own.device for own in given.values()), self.batch.device)
        joined = table(device, np.float32, self.batch.nodes.shape[0], max(widths.values(), default=1))
        for key, own in given.items():
            if own.dim() == 0 or len(own) != (count := len(nodes[key])):
                raise ValueError(
                    f"h[{key!r}] must have a row for each of {len(nodes[key])} nodes; got {list(own.shape)}"
                )
            joined[:, : widths[key]].index_copy_(0, nodes[key].to(device), own.reshape(count, widths[key]).to(joined))
        return joined

    def as_drawn(self, name: str, values: Any, absent: float = 0) -> Tensor:
        """One value an edge, from PyG's order to that of the `Batch`. A type that `values` lacks gets `absent`."""
        if self.order is None:
            return values
        orders = {None: self.order} if self.nodes is None else self.order
        given = {None: values} if self.nodes is None else _by_type(name, values, orders)
        drawn = self.batch.probs.new_full((self.batch.probs.shape[0] + 1,), absent)  # added edges go to the last
        for key, own in given.items():
            drawn[orders[key]] = checks.vector(
                name if key is None else f"{name}[{key}]", own, len(orders[key]), drawn.device
            )
        return drawn[:-1]


def _by_type(name: str, values: Any, known: dict[Any, Any]) -> dict[Any, Any]:
    if not isinstance(values, Mapping):
        raise TypeError(f"on a typed graph {name} must be a dict by type; got {type(values).__name__}")
    if unknown := [key for key in values if key not in known]:
        raise ValueError(f"{name} has {unknown[0]!r}, which is none of the types {list(known)}")
    return {key: own for key, own in values.items() if own is not None}


class Count(int):
    """A number of nodes that carries its `Origin`. Nothing else of a sampler's gets through PyG's own loaders."""

    origin: Origin | None


def origin_of(data: Any) -> Origin:
    origin = getattr(data, "_origin", None)
    for store in data.node_stores if isinstance(data, Data | HeteroData) else ():
        # A batch of a batch inherits the older `_origin`, but has counts of its own.
        origin = getattr((store._mapping.get("num_sampled_nodes") or [0])[0], "origin", origin)
    if not isinstance(origin, Origin):
        raise ValueError(
            "batch must be from a ThanosLoader, a ThanosLinkLoader or a PygSampler that learns, or a copy of one; "
            f"this {type(data).__name__} is not"
        )
    return origin
