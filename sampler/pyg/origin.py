"""From a PyG batch back to the `Batch` that it was drawn as, so that the sampler can learn from it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.data import Data, HeteroData

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.batch import Batch
from thanos_gnn.sampler.memory import alone, table
from thanos_gnn.sampler.pyg.subgraph import Subgraph


@dataclass
class Origin:
    batch: Batch
    order: Any
    """`Edges.drawn`; on a typed graph, a dict by type."""
    nodes: dict[str, Any] | None = None
    """On a typed graph, each type's `Nodes.drawn`."""
    sources: Tensor | None = None
    """`Subgraph.sources`."""

    @classmethod
    def of(cls, sub: Subgraph) -> "Origin | None":
        if sub.batch is None:
            return None
        if None in sub.nodes:
            return cls(sub.batch, sub.edges[None].drawn)
        order = {key: edges.drawn for key, edges in sub.edges.items()}
        nodes = {key: part.drawn for key, part in sub.nodes.items() if part.drawn is not None}
        return cls(sub.batch, order, nodes, sub.sources)

    def __getstate__(self) -> dict[str, Any]:
        """Without the rest of the group."""
        return {
            name: {key: alone(part) for key, part in value.items()} if isinstance(value, dict) else alone(value)
            for name, value in vars(self).items()
        }

    def update(self, sampler: Sampler, data: Data | HeteroData, h: Any, edge_weight: Any) -> None:
        batch, nodes = self.batch, self.nodes
        if not sampler.learns and (h is None or nodes is not None):
            return sampler.update(batch, torch.empty(0))
        weight = None if edge_weight is None else self.as_drawn("edge_weight", edge_weight, absent=1)
        h = self._features(data) if h is None else h
        if nodes is not None:
            h = _type_after_type(h, nodes, batch.device)
            if self.sources is not None and sampler.reads_sources_only:
                batch = batch.with_copies(sources=self.sources)
            else:
                h = torch.empty_like(h).index_copy_(0, torch.cat([*nodes.values()]).to(h.device), h)
        sampler.update(batch, h, weight)

    def _features(self, data: Any) -> Any:
        if self.nodes is None:
            x = _dense(data.x)
        else:
            x = {key: _dense(store.x) for key, store in data.node_items() if "x" in store and key in self.nodes} or None
        if x is None:
            raise ValueError("the batch has no x to learn from: call update(batch, h)")
        for key, rows in x.items() if isinstance(x, dict) else [(None, x)]:
            if not ((rows := checks.as_tensor("x", rows)).is_floating_point() or rows.dtype == torch.bool):
                raise TypeError(
                    f"{'x' if key is None else f'the x of {key!r}'} holds integers, which may be ids and not features: "
                    "give h, as in update(batch, h), such as their embeddings, or x.float() if they are amounts"
                )
        return x

    def as_drawn(self, name: str, values: Any, absent: float = 0) -> Tensor:
        """One value an edge, from PyG's order to that of the `Batch`. A type that `values` lacks gets `absent`."""
        if self.order is None:
            return values
        orders = {None: self.order} if self.nodes is None else self.order
        given = {None: values} if self.nodes is None else _by_type(name, values, orders)
        drawn = self.batch.probs.new_full((self.batch.probs.shape[0] + 1,), absent)  # added edges go to the last
        for key, of_type in given.items():
            drawn[orders[key]] = checks.vector(
                name if key is None else f"{name}[{key}]", of_type, len(orders[key]), drawn.device
            )
        return drawn[:-1]


def _dense(x: Any) -> Any:
    return x.to_dense() if hasattr(x, "to_dense") and getattr(x, "layout", None) != torch.strided else x


def _type_after_type(h: Any, nodes: dict[str, Tensor], device: torch.device) -> Tensor:
    """A row of the graph has sources of one type, so padding the narrower types with zeros changes no reward."""
    given = {key: checks.as_tensor(f"h[{key!r}]", rows).detach() for key, rows in _by_type("h", h, nodes).items()}
    widths = {key: math.prod(rows.shape[1:]) for key, rows in given.items()}
    width, device = max(widths.values(), default=1), next((rows.device for rows in given.values()), device)
    parts = []
    for key, drawn in nodes.items():
        count = drawn.shape[0]
        if (rows := given.get(key)) is None:
            parts.append(torch.zeros(count, width, device=device))
        elif rows.dim() == 0 or rows.shape[0] != count:
            raise ValueError(f"h[{key!r}] must have a row for each of {count} nodes; got {list(rows.shape)}")
        else:
            rows = rows.reshape(count, widths[key]).to(device, torch.float32)
            parts.append(rows if widths[key] == width else pad(rows, (0, width - widths[key])))
    huge_pages = table(device, np.float32, sum(map(len, parts)), width) if device.type == "cpu" else None
    return torch.cat(parts, out=huge_pages)


def _by_type(name: str, values: Any, known: dict[Any, Any]) -> dict[Any, Any]:
    if not isinstance(values, Mapping):
        raise TypeError(f"on a typed graph {name} must be a dict by type; got {type(values).__name__}")
    if unknown := [key for key in values if key not in known]:
        raise ValueError(f"{name} has {unknown[0]!r}, which is none of the types {list(known)}")
    return {key: of_type for key, of_type in values.items() if of_type is not None}


class Count(int):
    """A number of nodes that carries its `Origin`. Nothing else of a sampler's gets through PyG's own loaders."""

    origin: Origin | None


def set_origin(data: Data | HeteroData, origin: Origin | None) -> None:
    """On `data` itself and not in its store, where a deep copy would share it, and so hold the whole group's draw."""
    vars(data)["_origin"] = origin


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
