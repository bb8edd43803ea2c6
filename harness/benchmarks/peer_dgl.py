"""The adapters of DGL and of its GraphBolt, for `peers.py`."""

from functools import cache
from typing import Any

import dgl
import torch
from torch import Tensor, nn

from thanos_gnn.harness.benchmarks.peers import Draw, Files, Subgraph, hop_by_hop, load
from thanos_gnn.harness.benchmarks.serve import Unsupported
from thanos_gnn.models.dropout import relu_dropout


@cache
def _graph(files: Files, dtype: str, weighted: bool) -> Any:
    if files.device.type == "cuda" and not dgl.ndarray.gpu(files.device.index).exist:
        raise Unsupported
    indptr, indices = load(files, "indptr", dtype), load(files, "indices", dtype)
    graph = dgl.graph(("csc", (indptr, indices, indices[:0])), num_nodes=len(indptr) - 1)
    if weighted:
        graph.edata["w"] = load(files, "weights")
    return graph


def neighbor_sampler(files: Files, fanouts: list[int], weighted: bool, form: str) -> Draw:
    """DGL expands all nodes so far at every hop, so it draws more edges than the others. They come as blocks.

    `form` names the path and the type of ids. With int32, the fused path of DGL 2.3 loses most of a batch's nodes.
    """
    path, dtype = form.split()
    graph = _graph(files, dtype, weighted)
    if path == "operators":
        return _operators(graph, fanouts)
    sampler = dgl.dataloading.NeighborSampler(fanouts[::-1], prob="w" if weighted else None, fused=path == "fused")

    def draw(seeds: Tensor) -> Subgraph:
        nodes, _, blocks = sampler.sample_blocks(graph, seeds)
        return Subgraph(nodes, sum(block.num_edges() for block in blocks), blocks)

    return draw


def _operators(graph: Any, fanouts: list[int]) -> Draw:
    """The two C functions under `NeighborSampler`, expanding each node once. On a GPU its Python is the limit."""
    from dgl.backend import from_dgl_nd, to_dgl_nd
    from dgl.sampling.neighbor import _CAPI_DGLSampleNeighbors, _prepare_edge_arrays
    from dgl.transforms.to_block import _CAPI_DGLToBlock

    weights = _prepare_edge_arrays(graph, "w" if "w" in graph.edata else None)
    counts = [to_dgl_nd(torch.tensor([fanout])) for fanout in fanouts]

    def draw(seeds: Tensor) -> Subgraph:
        nodes, expanded, blocks = seeds, 0, []
        for count in counts:
            frontier, expanded = to_dgl_nd(nodes[expanded:]), nodes.shape[0]
            drawn = _CAPI_DGLSampleNeighbors(graph._graph, [frontier], count, "in", weights, [], False)
            block, found, _ = _CAPI_DGLToBlock(drawn.graph, [to_dgl_nd(nodes)], True, [])
            nodes = from_dgl_nd(found[0])
            blocks.append(block)
        return Subgraph(nodes, sum(block.num_edges(0) for block in blocks), blocks)

    return draw


def graphbolt(files: Files, fanouts: list[int], weighted: bool, form: str) -> Draw:
    """Its operators, called without its data pipes. `form` is the type of ids."""
    from dgl import graphbolt

    if files.device.type == "cuda" and not hasattr(torch.ops.graphbolt, "set_max_uva_threads"):
        raise Unsupported  # only a build with CUDA has that operator
    indices = load(files, "indices", form)
    graph = graphbolt.fused_csc_sampling_graph(
        load(files, "indptr", form), indices, edge_attributes={"w": load(files, "weights")} if weighted else None
    )
    none = indices.new_empty(0)

    def hop(frontier: Tensor, nodes: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        drawn = graph.sample_neighbors(frontier, count, probs_name="w" if weighted else None).sampled_csc
        nodes, sources, _ = torch.ops.graphbolt.unique_and_compact(drawn.indices, none, nodes)
        return nodes, drawn.indptr, sources

    return hop_by_hop(list(torch.tensor(fanouts).split(1)), hop)


def _graphbolt_blocks(files: Files, fanouts: list[int]) -> Draw:
    """Two hops as the blocks of two layers. The first hop's edges are drawn once, and are in both."""
    draw = graphbolt(files, fanouts, False, "int32")

    def block(offsets: Tensor, sources: Tensor, num_sources: int) -> Any:
        return dgl.create_block(("csc", (offsets, sources, sources[:0])), num_sources, len(offsets) - 1)

    def blocks(seeds: Tensor) -> Subgraph:
        nodes, num_edges, ((offsets, sources), (far_offsets, far_sources)) = draw(seeds.int())
        outer = block(
            torch.cat([offsets, far_offsets[1:] + len(sources)]), torch.cat([sources, far_sources]), len(nodes)
        )
        return Subgraph(nodes, num_edges, [outer, block(offsets, sources, outer.num_dst_nodes())])

    return blocks


def training(files: Files, fanouts: list[int], form: str, **model: Any) -> Draw:
    """On `NeighborSampler`'s blocks."""
    return _trained(neighbor_sampler(files, fanouts, False, "fused int64"), files, form, **model)


def graphbolt_training(files: Files, fanouts: list[int], form: str, **model: Any) -> Draw:
    return _trained(_graphbolt_blocks(files, fanouts), files, form, **model)


def _trained(draw: Draw, files: Files, form: str, sizes: list[int], dropout: float, lr: float) -> Draw:
    """A step with `GraphConv`, or with DGL's bare operator before each product. The dropout is ours.

    Both take a plain sum of the neighbours, which spares them the work of GCN's normalisation.
    """
    from dgl.nn import GraphConv

    x, y, stock = load(files, "x"), load(files, "y"), form == "GraphConv"
    layers = nn.ModuleList(
        GraphConv(*shape, norm="none", allow_zero_in_degree=True) if stock else nn.Linear(*shape)
        for shape in ((sizes[0], sizes[1]), (sizes[1], sizes[2]))
    ).to(files.device)
    # Its torch has no fused Adam for CPUs.
    optimizer = torch.optim.Adam(layers.parameters(), lr, foreach=x.is_cpu, fused=x.is_cuda)

    def layer(depth: int, block: Any, h: Tensor) -> Tensor:
        return layers[depth](block, h) if stock else layers[depth](dgl.ops.copy_u_sum(block, h))

    def step(seeds: Tensor) -> Subgraph:
        batch = draw(seeds)
        h = relu_dropout(layer(0, batch.edges[0], x.index_select(0, batch.nodes)), dropout, True)
        optimizer.zero_grad()
        nn.functional.cross_entropy(layer(1, batch.edges[1], h), y[seeds]).backward()
        optimizer.step()
        return batch

    return step
