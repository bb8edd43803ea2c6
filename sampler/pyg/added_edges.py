"""The edges that `subgraph_type` adds to the drawn ones. They have probability NaN and scale 1, and teach nothing."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from thanos_gnn.sampler import support
from thanos_gnn.sampler.base import Sampler
from thanos_gnn.sampler.graph import Graph
from thanos_gnn.sampler.pyg.subgraph import Edges, Subgraph
from thanos_gnn.sampler.types import ends


def check_subgraph_type(sampler: Sampler) -> None:
    if sampler.subgraph_type == "induced":
        times = support.TIMES.called("times, as from time_attr") if sampler.is_temporal else None
        support.check(support.INDUCED, times, *sampler.conditions)


def add_edges(sub: Subgraph, sampler: Sampler, excluded: Tensor | None = None) -> Subgraph:
    """The edges are then in no hop, so as in PyG nothing is counted by hop, unless the drawn ones are kept too."""
    if sampler.subgraph_type == "directional":
        return sub
    check_subgraph_type(sampler)
    edges = _induced(sub, sampler.graph, excluded) if sampler.subgraph_type == "induced" else _bidirectional(sub)
    if sampler.subgraph_type == "bidirectional" and sampler.keep_orig_edges:
        for key, drawn in sub.edges.items():
            edges[key] = edges[key]._replace(counts=drawn.counts, original=drawn.edge_index)
        return replace(sub, edges=edges)
    return replace(sub, nodes={key: part._replace(counts=None) for key, part in sub.nodes.items()}, edges=edges)


def _induced(sub: Subgraph, graph: Graph, excluded: Tensor | None) -> dict[object, Edges]:
    """Every edge of the graph between two of the nodes."""
    edges = {}
    for key, drawn in sub.edges.items():
        source, target = ends(key)
        arms, rowptr = graph.arms_of(sub.nodes[target].ids + graph.layout.rows[key].start)
        sources = _find(graph.sources_of(arms) - graph.layout.nodes[source].start, sub.nodes[source].ids)
        ids, keep = graph.edge_ids(arms), sources >= 0
        if excluded is not None:
            keep &= ~torch.isin(ids, excluded.to(ids.device))
        edge_index = torch.stack([sources, torch.repeat_interleave(rowptr.diff())])[:, keep]
        ids, size = ids[keep] - graph.edges_by_type[key].start, graph.num_edges
        assert drawn.ids is not None
        edges[key] = _around(
            drawn, edge_index, ids, _find(edge_index[1] * size + ids, drawn.edge_index[1] * size + drawn.ids)
        )
    return edges


def _bidirectional(sub: Subgraph) -> dict[object, Edges]:
    """PyG's own: each pair of nodes once in each direction. An edge that was drawn keeps its id."""
    edges = {}
    for key, new in sub.with_output(sub.as_output().to_bidirectional()).edges.items():
        drawn, size = sub.edges[key], len(sub.nodes[ends(key)[0]].ids)
        if new.probs is not None:  # a type that has no reverse
            edges[key] = drawn._replace(counts=None)
            continue
        at = _find(*(part.edge_index[1] * size + part.edge_index[0] for part in (new, drawn)))
        ids = None if new.ids is None or drawn.ids is None else torch.where(at >= 0, drawn.ids[at], new.ids)
        edges[key] = _around(drawn, new.edge_index, ids, at)
    return {key: edges[key] for key in sub.edges}


def _around(drawn: Edges, edge_index: Tensor, ids: Tensor | None, at: Tensor) -> Edges:
    """`at` has each edge's position among the `drawn`, or -1."""
    probs, scale, positions = (
        at if values is None else pad(values, (0, 1), value=added)[at]
        for values, added in ((drawn.probs, math.nan), (drawn.scale, 1), (drawn.drawn, -1))
    )
    return Edges(edge_index, ids, probs, scale, positions, None)


def _find(keys: Tensor, among: Tensor) -> Tensor:
    """Where each of `keys`, which are not negative, first is in `among`; or -1."""
    ordered, order = among.sort(stable=True)
    at = torch.searchsorted(ordered, keys)
    return torch.where(pad(ordered, (0, 1), value=-1)[at] == keys, pad(order, (0, 1))[at], -1)
