"""A `Batch` as PyG sees one: its nodes and edges by type, each type numbered by itself."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from thanos_gnn.sampler.batch import Batch

Output: TypeAlias = SamplerOutput | HeteroSamplerOutput

Fields = dict[Any, dict[str, Any]]
"""For each type, a batch's attributes by name. A value of None removes one."""


class Nodes(NamedTuple):
    ids: Tensor
    groups: Tensor | None
    drawn: Tensor | None
    """Where each is in the `Batch`, if not at its own position."""
    counts: list[int] | None


class Edges(NamedTuple):
    edge_index: Tensor
    ids: Tensor | None
    probs: Tensor | None
    scale: Tensor | None
    drawn: Tensor | None
    """Where each is in the `Batch`, if not at its own position; -1 for one that was added."""
    counts: list[int] | None
    original: Tensor | None = None
    """With `keep_orig_edges`, the `edge_index` that was drawn, which `counts` is of."""


@dataclass
class Subgraph:
    """A plain graph's one type is None. No change in place to its tensors can reach the policy."""

    batch: Batch | None
    nodes: dict[Any, Nodes]
    edges: dict[Any, Edges]
    metadata: Any = None
    """As PyG's samplers give it."""
    sources: Tensor | None = None
    """On a typed graph that learns, `batch.sources` for nodes that are numbered type after type."""

    def as_output(self) -> Output:
        """With the same tensors."""
        nodes, edges = self.nodes.items(), self.edges.items()
        parts: dict[str, Any] = {
            "node": {key: part.ids for key, part in nodes},
            "row": {key: part.edge_index[0] for key, part in edges},
            "col": {key: part.edge_index[1] for key, part in edges},
            "edge": {key: part.ids for key, part in edges},
            "batch": {key: part.groups for key, part in nodes if part.groups is not None} or None,
            "num_sampled_nodes": {key: part.counts for key, part in nodes if part.counts is not None} or None,
            "num_sampled_edges": {key: part.counts for key, part in edges if part.counts is not None} or None,
            "orig_row": {key: part.original[0] for key, part in edges if part.original is not None} or None,
            "orig_col": {key: part.original[1] for key, part in edges if part.original is not None} or None,
        }
        if None in self.nodes:
            plain = {name: by_type and by_type[None] for name, by_type in parts.items()}
            return SamplerOutput(**plain, metadata=self.metadata)
        return HeteroSamplerOutput(**parts, metadata=self.metadata)

    def as_linked_output(self) -> Output:
        """With what a loader's `filter_fn` needs for the probabilities and the origin."""
        out = self.as_output()
        out._subgraph = self
        return out

    def with_output(self, out: Output) -> "Subgraph":
        """What a caller made of `as_output`. Edges keep their probabilities as long as they keep their ids."""
        if not isinstance(out, Output):
            raise TypeError(
                f"a sampler's output must be a SamplerOutput or HeteroSamplerOutput; got {type(out).__name__}"
            )

        def part(name: str, key: Any) -> Any:
            return getattr(out, name) if key is None else (getattr(out, name) or {}).get(key)

        plain, empty = isinstance(out, SamplerOutput), torch.empty(0, dtype=torch.int64)
        nodes, edges = {}, {}
        for key in [None] if plain else self.nodes | out.node:
            ids, before = empty if part("node", key) is None else part("node", key), self.nodes.get(key)
            nodes[key] = Nodes(ids, part("batch", key), before and before.drawn, part("num_sampled_nodes", key))
        for key in [None] if plain else self.edges | out.row:
            ends = [empty, empty] if part("row", key) is None else [part("row", key), part("col", key)]
            ids, old = empty if ends[0] is empty else part("edge", key), self.edges.get(key)
            kept = old is not None and old.ids is ids and old.edge_index.shape[1] == len(ends[0])
            probs, scale = (old.probs, old.scale) if old is not None and kept else (None, None)
            counts, original = part("num_sampled_edges", key), part("orig_row", key)
            original = None if original is None else torch.stack([original, part("orig_col", key)])
            edges[key] = Edges(torch.stack(ends), ids, probs, scale, old and old.drawn, counts, original)
        return Subgraph(self.batch, nodes, edges, out.metadata, self.sources)
