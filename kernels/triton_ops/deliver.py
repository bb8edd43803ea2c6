"""From scratch memory to tensors of the batches' own sizes, which no later call touches."""

from typing import Any

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.copies import pieces
from thanos_gnn.kernels.triton_ops.launch import kernel, launch
from thanos_gnn.kernels.triton_ops.rows import own_items
from thanos_gnn.kernels.triton_ops.scratch import Scratch, hop_counts, per_edge, per_node, per_row, values_of
from thanos_gnn.kernels.types import Adjacency, Counters, Expansion, Request


@triton.jit
def _sizes(shape: tl.tuple, batch: tl.tensor, live: tl.tensor) -> tl.tuple:
    """The nodes, rows and edges of each `live` batch."""
    counts, hops, static, lanes = shape
    own = hop_counts(counts, hops, batch, hops)
    nodes = tl.where(live, tl.load(own + 2, live, 0) + static, 0)
    return nodes, tl.load(own, live, 0) * lanes, tl.load(own + 1, live, 0)


@kernel()
def deliver_kernel(
    words: tl.tensor,
    places: tl.tensor,
    values: tl.tensor,
    counts: tl.tensor,
    max_nodes: tl.int64,
    room: tl.int64,
    width: tl.int64,
    hops: tl.int64,
    static: tl.int32,
    lanes: tl.int32,
    all_degrees: tl.tensor,
    all_edge_ids: tl.tensor,
    stream: tl.tensor,
    bad_seeds: tl.tensor,
    nodes: tl.tensor,
    degrees: tl.tensor,
    groups: tl.tensor,
    rows: tl.tensor,
    rowptr: tl.tensor,
    edge_index: tl.tensor,
    sources: tl.tensor,
    arms: tl.tensor,
    edge_ids: tl.tensor,
    probs: tl.tensor,
    scales: tl.tensor,
    SIZE: tl.constexpr,
) -> None:
    """A program owns SIZE nodes, rows and edges of one batch in the outputs, where batches lie end to end.

    A batch's first program also advances the counters. `groups` is None if not wanted.
    """
    batch, shape = tl.program_id(1), (counts, hops, static, lanes)
    num_nodes, num_rows, num_edges = _sizes(shape, batch, batch >= 0)
    first_node, first_row, first_edge = 0 * num_nodes, 0 * num_nodes, 0 * num_nodes
    at = 0
    while at < batch:
        earlier = at + tl.arange(0, SIZE)
        sizes = _sizes(shape, earlier, earlier < batch)
        first_node += tl.sum(sizes[0])
        first_row += tl.sum(sizes[1])
        first_edge += tl.sum(sizes[2])
        at += SIZE
    if tl.program_id(0) == 0:
        tl.atomic_add(stream, 1, sem="relaxed")
        tl.atomic_add(bad_seeds, tl.load(hop_counts(counts, hops, batch, 0) - 1), sem="relaxed")

    i, memory = own_items(SIZE), (words, places, max_nodes, room)
    own_nodes, own_groups = per_node(memory)
    own_rowptr, own_rows, _, _, _ = per_row(memory)
    own_arms, _, targets, owners, numbers = per_edge(memory)
    own_probs, own_scales = values_of(values, room)
    # No load may pass a store, since the two might meet. So all loads come first, and wait together.
    live, spare = i < num_edges, num_nodes - 1
    node, row = tl.load(own_nodes + i, i < num_nodes - static, -1), tl.load(own_rows + i, i < num_rows)
    row_start = tl.load(own_rowptr + i, i <= num_rows)
    owner, arm, target = tl.load(owners + i, live, -1), tl.load(own_arms + i, live, -1), tl.load(targets + i, live)
    prob, scale = tl.load(own_probs + i, live), tl.load(own_scales + i, live)
    degree, source = tl.load(all_degrees + node, node >= 0, 0), tl.load(numbers - width + owner, owner >= width, owner)
    edge_id = arm if all_edge_ids is None else tl.load(all_edge_ids + arm, arm >= 0, -1)
    if groups is not None:
        tl.store(groups + first_node + i, tl.load(own_groups + i, node >= 0, -1), i < num_nodes)

    tl.store(nodes + first_node + i, node, i < num_nodes)
    tl.store(degrees + first_node + i, degree, i < num_nodes)
    tl.store(rows + first_row + i, row, i < num_rows)
    tl.store(rowptr + first_row + batch + i, row_start, i <= num_rows)
    tl.store(sources + first_edge + i, source, live)
    tl.store(edge_index + 2 * first_edge + i, tl.where(arm >= 0, source, spare), live)
    tl.store(edge_index + 2 * first_edge + num_edges + i, tl.where(arm >= 0, target, spare), live)
    tl.store(arms + first_edge + i, arm, live)
    tl.store(edge_ids + first_edge + i, edge_id, live)
    tl.store(probs + first_edge + i, prob, live)
    tl.store(scales + first_edge + i, scale, live)


def deliver(
    scratch: Scratch, sizes: list[tuple[list[int], list[int]]], graph: Adjacency, request: Request, counters: Counters
) -> list[Expansion]:
    """`sizes` has each batch's `num_sampled_nodes` and `num_sampled_edges`."""
    nodes = [sum(per_hop) + request.static for per_hop, _ in sizes]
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
    like = dict.fromkeys(("probs", "degree_over_k"), scratch.values)
    out: dict[str, Any] = {
        name: each and like.get(name, scratch.words).new_empty(sum(each)) for name, each in lengths.items()
    }
    longest = max(*nodes, *rows, *edges) + 1
    size = 256
    memory = scratch.words, scratch.places, scratch.values, scratch.counts
    args = *memory, scratch.max_nodes, scratch.room, scratch.width, scratch.hops
    tables = int(request.static), request.rows_per_node, graph.degrees, graph.edge_ids, *counters
    launch(deliver_kernel, (-(-longest // size), len(sizes)), *args, *tables, *out.values(), SIZE=size)

    split: dict[str, Any] = {name: pieces(out[name], each) for name, each in lengths.items() if each}
    split["edge_index"] = [flat.view(2, count) for flat, count in zip(split["edge_index"], edges, strict=True)]
    split["num_sampled_nodes"], split["num_sampled_edges"] = zip(*sizes, strict=True)
    split = {"groups": [None] * len(sizes)} | split
    return list(map(Expansion, *(split[name] for name in Expansion._fields)))
