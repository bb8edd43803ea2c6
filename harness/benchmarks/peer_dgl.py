"""The adapters of DGL and of its GraphBolt, for `peers.py`."""

from functools import cache, partial
from itertools import pairwise
from typing import Any

import dgl
import torch
from torch import Tensor

from thanos_gnn.harness.benchmarks.peer_model import AggregateFirst, Stack, learner
from thanos_gnn.harness.benchmarks.peers import Draw, Files, Subgraph, hop_by_hop, load
from thanos_gnn.harness.benchmarks.serve import Unsupported


@cache
def _graph(files: Files, dtype: str, weighted: bool) -> Any:
    if files.device.type == "cuda" and not dgl.ndarray.gpu(files.device.index).exist:
        raise Unsupported
    indptr, indices = load(files, "indptr", dtype), load(files, "indices", dtype)
    graph = dgl.graph(("csc", (indptr, indices, indices[:0])), num_nodes=len(indptr) - 1)
    if weighted:
        graph.edata["w"] = load(files, "weights")
    return graph


def neighbor_sampler(files: Files, fanouts: list[int], policy: str, form: str) -> Draw:
    """DGL expands all nodes so far at every hop, so it draws more edges than the others. They come as blocks.

    `form` names the path and the type of ids. With int32, the fused path of DGL 2.3 loses most of a batch's nodes.
    """
    (path, dtype), weighted = form.split(), policy == "weighted"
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


def graphbolt(files: Files, fanouts: list[int], policy: str, form: str) -> Draw:
    """Its operators, called without its data pipes. `form` is the type of ids. Its shared draws are LABOR."""
    from dgl import graphbolt

    if files.device.type == "cuda" and not hasattr(torch.ops.graphbolt, "set_max_uva_threads"):
        raise Unsupported  # only a build with CUDA has that operator
    indices, weighted = load(files, "indices", form), policy == "weighted"
    graph = graphbolt.fused_csc_sampling_graph(
        load(files, "indptr", form), indices, edge_attributes={"w": load(files, "weights")} if weighted else None
    )
    none, sample = indices.new_empty(0), graph.sample_layer_neighbors if policy == "shared" else graph.sample_neighbors

    def hop(frontier: Tensor, nodes: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        drawn = sample(frontier, count, probs_name="w" if weighted else None).sampled_csc
        nodes, sources, _ = torch.ops.graphbolt.unique_and_compact(drawn.indices, none, nodes)
        return nodes, drawn.indptr, sources

    return hop_by_hop(list(torch.tensor(fanouts).split(1)), hop)


def _graphbolt_blocks(files: Files, fanouts: list[int], policy: str) -> Draw:
    """The hops as the blocks of as many layers. A hop's edges are drawn once, and are in every layer below too."""
    draw = graphbolt(files, fanouts, policy, "int32")

    def blocks(seeds: Tensor) -> Subgraph:
        nodes, num_edges, hops = draw(seeds.int())
        (offsets, sources), found = hops[0], []
        for far_offsets, far_sources in hops[1:]:
            found.append(_block(offsets, sources, len(offsets) + len(far_offsets) - 2))
            offsets, sources = torch.cat([offsets, far_offsets[1:] + len(sources)]), torch.cat([sources, far_sources])
        return Subgraph(nodes, num_edges, [_block(offsets, sources, len(nodes)), *reversed(found)])

    return blocks


def _block(offsets: Tensor, sources: Tensor, num_sources: int) -> Any:
    return dgl.create_block(("csc", (offsets, sources, sources[:0])), num_sources, len(offsets) - 1)


def training(files: Files, fanouts: list[int], policy: str, **options: Any) -> Draw:
    """On `NeighborSampler`'s blocks."""
    return _trained(neighbor_sampler(files, fanouts, policy, "fused int64"), files, **options)


def graphbolt_training(files: Files, fanouts: list[int], policy: str, **options: Any) -> Draw:
    return _trained(_graphbolt_blocks(files, fanouts, policy), files, **options)


def _trained(draw: Draw, files: Files, form: str, model: str, sizes: list[int], dropout: float, lr: float) -> Draw:
    """A step with DGL's own layers, or with its bare operator before each product."""
    from dgl.nn import GraphConv, SAGEConv

    layer: Any = partial(AggregateFirst, model, dgl.ops.copy_u_sum)
    if form != "aggregate first" and model == "sage":
        layer = partial(SAGEConv, aggregator_type="mean")
    elif form != "aggregate first":
        layer = partial(GraphConv, norm="none", allow_zero_in_degree=True)
    learn = learner(files, Stack((layer(*shape) for shape in pairwise(sizes)), dropout), lr)

    def step(seeds: Tensor) -> Subgraph:
        batch = draw(seeds)
        learn(seeds, batch.nodes, batch.edges)
        return batch

    return step
