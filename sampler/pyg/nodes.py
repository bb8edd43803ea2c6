"""Batches that start from nodes."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch_geometric.sampler import NodeSamplerInput

from thanos_gnn.kernels import checks
from thanos_gnn.kernels.types import ALWAYS, Workspace
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.memory import parts_of
from thanos_gnn.sampler.pyg.added_edges import add_edges
from thanos_gnn.sampler.pyg.samplers import blaming
from thanos_gnn.sampler.pyg.splitting import subgraphs
from thanos_gnn.sampler.pyg.subgraph import Fields, Subgraph
from thanos_gnn.sampler.seeds import as_ids, is_mask, on_device


def as_index(index: Any, device: torch.device) -> Tensor:
    """As PyG's inputs take one: positions, or a tensor that may be a mask."""
    return (index if isinstance(index, Tensor) else torch.tensor(index, dtype=torch.int64)).to(device)


@dataclass
class NodeInputs:
    """PyG's `NodeSamplerInput`, checked and on the graph's device."""

    input_id: Tensor | None
    node: Tensor
    time: Tensor | None
    input_type: str | None
    seeds: Tensor
    """`node`, numbered among the nodes of all types."""

    @classmethod
    def of(cls, graph: Graph, input_type: Any, nodes: Any, input_id: Any, time: Any) -> "NodeInputs":
        """`nodes` is None for all of the type. As in PyG, a mask makes each node's id its `input_id`."""
        if input_type not in graph.layout.nodes:
            kinds = "this graph has no types" if graph.types is None else f"the types are {list(graph.layout.nodes)}"
            raise ValueError(
                f"input_nodes must be ids, or for a typed graph (node type, ids); {kinds}, not {input_type!r}"
            )
        of_type = graph.layout.nodes[input_type]
        if nodes is None:
            nodes = torch.arange(len(of_type), device=graph.device)
        with blaming("input_nodes"):
            given = checks.as_tensor("seeds", nodes)
            node = as_ids(given, graph, len(of_type))
        seeds = node + of_type.start if of_type.start else node
        if input_id is not None:
            input_id = checks.vector("input_id", input_id, len(seeds), graph.device, torch.int64)
        elif is_mask(given, len(of_type)):
            input_id = node
        if time is not None:
            if graph.times is None:
                raise ValueError("input_time has nothing to be compared with, as 'time_attr' is not set")
            time = checks.integer_vector("input_time", time, len(seeds), graph.device)
        elif graph.times is not None and (graph.node_times is None or (graph.node_times[seeds] == ALWAYS).any()):
            raise ValueError("input_time must give the time of each of input_nodes, as time_attr has none for them")
        return cls(input_id, node, time, input_type, seeds)

    def __getitem__(self, index: Any) -> NodeSamplerInput:
        index = as_index(index, self.node.device)
        parts = (values if values is None else values[index] for values in (self.node, self.time))
        return NodeSamplerInput(index if self.input_id is None else self.input_id[index], *parts, self.input_type)

    @property
    def keys(self) -> Tensor:
        """A row for each input, by which ranks tell whether they hold the same ones."""
        return self.node

    def most_seeds(self, batch_size: int) -> int:
        return batch_size

    def draw(self, sampler: Sampler, index: Tensor, sizes: list[int], workspace: Workspace) -> list[Subgraph]:
        """The batches whose inputs are at the positions `index`, which `sizes` cuts."""
        index = on_device(index, self.node.device)
        until = None if self.time is None else parts_of(self.time[index], sizes)
        batches = sampler.sample_many(self.seeds[index].split_with_sizes(sizes), until=until)
        subs = subgraphs(sampler, batches, workspace)
        input_ids = parts_of(index if self.input_id is None else self.input_id[index], sizes)
        for sub, ids, time in zip_longest(subs, input_ids, until or ()):
            sub.metadata = ids, time
        return [add_edges(sub, sampler) for sub in subs]

    def fields(self, metadata: Any) -> Fields:
        input_id, time = metadata[:2]
        timed = {} if time is None else {"seed_time": time}
        return {self.input_type: {"input_id": input_id, **timed, "batch_size": input_id.shape[0]}}
