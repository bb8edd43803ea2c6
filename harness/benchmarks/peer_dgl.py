"""DGL's contenders. `worker.py` loads this file in DGL's own interpreter, which lacks this package."""

from collections.abc import Callable
from functools import cache
from typing import Any

import dgl
import numpy as np
import torch
from torch import Tensor, nn

Step = Callable[[Tensor], tuple[int, int]]


@cache
def _load(folder: str, name: str, dtype: str | None = None) -> Tensor:
    """Converted by NumPy, so that every contender's graph lies in the same kind of pages."""
    return torch.from_numpy(np.asarray(np.load(f"{folder}/{name}.npy"), dtype))


@cache
def _graph(folder: str, dtype: str, weighted: bool) -> Any:
    indptr, indices = _load(folder, "indptr", dtype), _load(folder, "indices", dtype)
    graph = dgl.graph(("csc", (indptr, indices, indices[:0])), num_nodes=len(indptr) - 1)
    if weighted:
        graph.edata["w"] = _load(folder, "weights")
    return graph


def neighbor_sampler(folder: str, fanouts: list[int], weighted: bool, form: str) -> Step:
    """DGL expands all nodes so far at every hop, so it draws more edges than the others.

    `form` names the path and the type of ids. With int32, the fused path of DGL 2.3 loses most of a batch's nodes.
    """
    path, dtype = form.split()
    graph = _graph(folder, dtype, weighted)
    sampler = dgl.dataloading.NeighborSampler(fanouts[::-1], prob="w" if weighted else None, fused=path == "fused")

    def step(seeds: Tensor) -> tuple[int, int]:
        nodes, _, blocks = sampler.sample_blocks(graph, seeds.to(graph.idtype))
        return len(nodes), sum(block.num_edges() for block in blocks)

    return step


def _graphbolt_hops(folder: str, fanouts: list[int], weighted: bool) -> Callable[[Tensor], tuple[Tensor, list[Any]]]:
    """From seeds to all nodes, and each hop's offsets and local sources. Only new nodes are expanded, as in PyG."""
    from dgl import graphbolt

    graph = graphbolt.fused_csc_sampling_graph(
        _load(folder, "indptr", "int32"),
        _load(folder, "indices", "int32"),
        edge_attributes={"w": _load(folder, "weights")} if weighted else None,
    )
    counts, none = torch.tensor(fanouts).split(1), torch.empty(0, dtype=torch.int32)

    def draw(seeds: Tensor) -> tuple[Tensor, list[Any]]:
        nodes, expanded, hops = seeds.int(), 0, []
        for count in counts:
            drawn = graph.sample_neighbors(nodes[expanded:], count, probs_name="w" if weighted else None).sampled_csc
            expanded = len(nodes)
            nodes, sources, _ = torch.ops.graphbolt.unique_and_compact(drawn.indices, none, nodes)
            hops.append((drawn.indptr, sources))
        return nodes, hops

    return draw


def graphbolt(folder: str, fanouts: list[int], weighted: bool, form: str) -> Step:
    """Its operators, called without its data pipes."""
    draw = _graphbolt_hops(folder, fanouts, weighted)

    def step(seeds: Tensor) -> tuple[int, int]:
        nodes, hops = draw(seeds)
        return len(nodes), sum(len(sources) for _, sources in hops)

    return step


def _blocks(folder: str, fanouts: list[int], form: str) -> Callable[[Tensor], tuple[Tensor, list[Any]]]:
    """From seeds to all nodes and the blocks of two layers."""
    if form != "GraphBolt":
        graph, sampler = _graph(folder, "int64", False), dgl.dataloading.NeighborSampler(fanouts[::-1])
        return lambda seeds: sampler.sample_blocks(graph, seeds)[::2]
    draw = _graphbolt_hops(folder, fanouts, False)

    def block(offsets: Tensor, sources: Tensor, num_sources: int) -> Any:
        return dgl.create_block(("csc", (offsets, sources, sources[:0])), num_sources, len(offsets) - 1)

    def blocks(seeds: Tensor) -> tuple[Tensor, list[Any]]:
        nodes, ((offsets, sources), (far_offsets, far_sources)) = draw(seeds)
        outer = block(
            torch.cat([offsets, far_offsets[1:] + len(sources)]), torch.cat([sources, far_sources]), len(nodes)
        )
        return nodes, [outer, block(offsets, sources, outer.num_dst_nodes())]

    return blocks


def training(folder: str, fanouts: list[int], sizes: list[int], dropout: float, lr: float, form: str) -> Step:
    """A step on `NeighborSampler`'s blocks, with `GraphConv` or with DGL's bare operator before each product;
    or the latter on GraphBolt's batch.

    All take a plain sum of the neighbours, which spares them the work of GCN's normalisation.
    """
    from dgl.nn import GraphConv

    draw, x, y = _blocks(folder, fanouts, form), _load(folder, "x"), _load(folder, "y")
    stock = form == "GraphConv"
    layers = nn.ModuleList(
        GraphConv(*shape, norm="none", allow_zero_in_degree=True) if stock else nn.Linear(*shape)
        for shape in ((sizes[0], sizes[1]), (sizes[1], sizes[2]))
    )
    optimizer = torch.optim.Adam(layers.parameters(), lr, foreach=True)  # its torch has no fused Adam for CPUs

    def layer(depth: int, block: Any, h: Tensor) -> Tensor:
        return layers[depth](block, h) if stock else layers[depth](dgl.ops.copy_u_sum(block, h))

    def step(seeds: Tensor) -> tuple[int, int]:
        nodes, blocks = draw(seeds)
        h = nn.functional.dropout(layer(0, blocks[0], x.index_select(0, nodes)).relu_(), dropout)
        optimizer.zero_grad()
        nn.functional.cross_entropy(layer(1, blocks[1], h), y[seeds]).backward()
        optimizer.step()
        return len(nodes), sum(block.num_edges() for block in blocks)

    return step
