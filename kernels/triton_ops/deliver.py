"""From scratch memory to tensors of the batches' own sizes, which no later call touches."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.copies import pieces
from thanos_gnn.kernels.triton_ops.launch import cdiv, kernel, launch
from thanos_gnn.kernels.triton_ops.rows import program_items
from thanos_gnn.kernels.triton_ops.scratch import (
    Scratch,
    buffers_of,
    hop_counts,
)
from thanos_gnn.kernels.types import Adjacency, Counters, Expansion, Request


class Outputs(NamedTuple):
    """The tensors of each batch's `Expansion`, end to end. `groups` is None if not wanted."""

    nodes: tl.tensor
    degrees: tl.tensor
    groups: tl.tensor
    rows: tl.tensor
    rowptr: tl.tensor
    edge_index: tl.tensor
    sources: tl.tensor
    arms: tl.tensor
    edge_ids: tl.tensor
    probs: tl.tensor
    degree_over_k: tl.tensor


@triton.jit
def _sizes(
    scratch: Scratch, spare_nodes: tl.tensor, rows_per_node: tl.tensor, number: tl.tensor, live: tl.tensor
) -> tl.tuple:
    """The nodes, rows and edges of each `live` batch."""
    counts = hop_counts(scratch, number, scratch.hops)
    nodes = tl.where(live, tl.load(counts.end_node, live, 0) + spare_nodes, 0)
    return nodes, tl.load(counts.first_node, live, 0) * rows_per_node, tl.load(counts.first_edge, live, 0)


@kernel()
def deliver_kernel(
    scratch: Scratch,
    spare_nodes: tl.int32,
    rows_per_node: tl.int32,
    degrees: tl.tensor,
    edge_ids: tl.tensor,
    counters: Counters,
    out: Outputs,
    SIZE: tl.constexpr,
) -> None:
    """A program owns SIZE nodes, rows and edges of one batch in `out`. A batch's first also advances the counters.

    `degrees` and `edge_ids` are the graph's.
    """
    number = tl.program_id(1)
    num_nodes, num_rows, num_edges = _sizes(scratch, spare_nodes, rows_per_node, number, number >= 0)
    first_node, first_row, first_edge = 0 * num_nodes, 0 * num_nodes, 0 * num_nodes
    at = 0
    while at < number:
        earlier = at + tl.arange(0, SIZE)
        nodes, rows, edges = _sizes(scratch, spare_nodes, rows_per_node, earlier, earlier < number)
        first_node += tl.sum(nodes)
        first_row += tl.sum(rows)
        first_edge += tl.sum(edges)
        at += SIZE
    if tl.program_id(0) == 0:
        tl.atomic_add(counters.stream, 1, sem="relaxed")
        tl.atomic_add(counters.bad_seeds, tl.load(hop_counts(scratch, number, 0).bad_seeds), sem="relaxed")

    i, batch = program_items(SIZE), buffers_of(scratch)
    # No load may pass a store, since the two might meet. So all loads come first, and wait together.
    live, spare, drawn = i < num_edges, num_nodes - 1, batch.drawn
    node, row = tl.load(batch.nodes + i, i < num_nodes - spare_nodes, -1), tl.load(batch.rows + i, i < num_rows)
    row_start, claimed = tl.load(batch.rowptr + i, i <= num_rows), tl.load(batch.first_claims + i, live, -1)
    arm, target = tl.load(drawn.arms + i, live, -1), tl.load(drawn.targets + i, live)
    prob, degree_over_k = tl.load(drawn.probs + i, live), tl.load(drawn.degree_over_k + i, live)
    degree = tl.load(degrees + node, node >= 0, 0)
    source = tl.load(batch.local_ids - scratch.width + claimed, claimed >= scratch.width, claimed)
    edge_id = arm if edge_ids is None else tl.load(edge_ids + arm, arm >= 0, -1)
    if out.groups is not None:
        tl.store(out.groups + first_node + i, tl.load(batch.groups + i, node >= 0, -1), i < num_nodes)

    tl.store(out.nodes + first_node + i, node, i < num_nodes)
    tl.store(out.degrees + first_node + i, degree, i < num_nodes)
    tl.store(out.rows + first_row + i, row, i < num_rows)
    tl.store(out.rowptr + first_row + number + i, row_start, i <= num_rows)
    tl.store(out.sources + first_edge + i, source, live)
    tl.store(out.edge_index + 2 * first_edge + i, tl.where(arm >= 0, source, spare), live)
    tl.store(out.edge_index + 2 * first_edge + num_edges + i, tl.where(arm >= 0, target, spare), live)
    tl.store(out.arms + first_edge + i, arm, live)
    tl.store(out.edge_ids + first_edge + i, edge_id, live)
    tl.store(out.probs + first_edge + i, prob, live)
    tl.store(out.degree_over_k + first_edge + i, degree_over_k, live)


def deliver(
    scratch: Scratch, sizes: list[tuple[list[int], list[int]]], graph: Adjacency, request: Request, counters: Counters
) -> list[Expansion]:
    """`sizes` has each batch's `num_sampled_nodes` and `num_sampled_edges`."""
    nodes = [sum(per_hop) + request.spare_nodes for per_hop, _ in sizes]
    rows = [sum(per_hop[:-1]) * request.rows_per_node for per_hop, _ in sizes]
    edges = [sum(per_hop) for _, per_hop in sizes]
    lengths = {
        "nodes": nodes,
        "degrees": nodes,
        "groups": nodes if request.disjoint else None,
        "rows": rows,
        "rowptr": [count + 1 for count in rows],
        "edge_index": [2 * count for count in edges],
        "sources": edges,
        "arms": edges,
        "edge_ids": edges,
        "probs": edges,
        "degree_over_k": edges,
    }
    like = dict.fromkeys(("probs", "degree_over_k"), scratch.floats)
    out: dict[str, Any] = {
        name: each and like.get(name, scratch.longs).new_empty(sum(each)) for name, each in lengths.items()
    }
    longest = max(*nodes, *rows, *edges) + 1
    size = 256
    args = scratch, request.spare_nodes, request.rows_per_node, graph.degrees, graph.edge_ids, counters, Outputs(**out)
    launch(deliver_kernel, (cdiv(longest, size), len(sizes)), *args, SIZE=size)

    split: dict[str, Any] = {name: pieces(out[name], each) for name, each in lengths.items() if each}
    split["edge_index"] = [flat.view(2, count) for flat, count in zip(split["edge_index"], edges, strict=True)]
    split["num_sampled_nodes"], split["num_sampled_edges"] = zip(*sizes, strict=True)
    split.setdefault("groups", [None] * len(sizes))
    return list(map(Expansion, *(split[name] for name in Expansion._fields)))
