"""A batch's nodes or edges by type: a counting sort.

Each hop of each batch is cut into tiles. `tallies` is [batches, types, hops, tiles], which is the order of the sorted
ids, so its running sum says where each tile's ids of each type go.
"""

from collections.abc import Sequence
from itertools import accumulate, chain

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.launch import kernel, launch
from thanos_gnn.kernels.triton_ops.rows import own_items
from thanos_gnn.kernels.types import Part, Split, SplitEdges


@triton.jit
def _tile(ids: tl.tensor, ends: tl.tensor, hops: tl.tensor, tiles: tl.tensor, SIZE: tl.constexpr) -> tl.tuple:
    """This program's batch, its number among that batch's, its positions, and their ids; -1 past the hop's end."""
    program = tl.program_id(0).to(tl.int64)
    hop = program // tiles
    position = tl.load(ends + hop) + program % tiles * SIZE + tl.arange(0, SIZE)
    own = tl.load(ids + position, position < tl.load(ends + hop + 1), -1)
    return hop // hops, program % (hops * tiles), position, own


@kernel()
def tally_types_kernel(
    tallies: tl.tensor,
    ids: tl.tensor,
    starts: tl.tensor,
    ends: tl.tensor,
    types: tl.int64,
    hops: tl.int64,
    tiles: tl.int64,
    SIZE: tl.constexpr,
) -> None:
    """A program owns one tile's tally of every type. `ends` has 0, and where each hop of each batch ends."""
    batch, tile, _, own = _tile(ids, ends, hops, tiles, SIZE)
    kind = 0
    while kind < types:
        of_type = (tl.load(starts + kind) <= own) & (own < tl.load(starts + kind + 1))
        tl.store(tallies + (batch * types + kind) * hops * tiles + tile, tl.sum(of_type.to(tl.int32)))
        kind += 1


@kernel()
def place_types_kernel(
    order: tl.tensor,
    sorted_ids: tl.tensor,
    ranks: tl.tensor,
    counts: tl.tensor,
    totals: tl.tensor,
    ids: tl.tensor,
    starts: tl.tensor,
    ends: tl.tensor,
    types: tl.int64,
    hops: tl.int64,
    tiles: tl.int64,
    SIZE: tl.constexpr,
) -> None:
    """A program owns its tile's ids in the three outputs, and a hop's first owns that hop's `counts`.

    `totals` is the running sum of the tallies.
    """
    batch, tile, position, own = _tile(ids, ends, hops, tiles, SIZE)
    first_of_batch = tl.load(ends + batch * hops)
    kind = 0
    while kind < types:
        part = (batch * types + kind) * hops * tiles
        before = tl.load(totals + part + tile - 1, part + tile > 0, 0)
        if tile % tiles == 0:
            tl.store(counts + (part + tile) // tiles, tl.load(totals + part + tile + tiles - 1) - before)
        if tl.load(totals + part + tile) > before:
            start = tl.load(starts + kind)
            of_type = (start <= own) & (own < tl.load(starts + kind + 1))
            place = before + tl.cumsum(of_type.to(tl.int32), 0) - 1
            tl.store(order + place, position - first_of_batch, of_type)
            tl.store(sorted_ids + place, own - start, of_type)
            tl.store(ranks + position, place - tl.load(totals + part - 1, part > 0, 0), of_type)
        kind += 1


def split_types(ids: Tensor, starts: Tensor, sizes: Sequence[Sequence[int]]) -> Split:
    ends = torch.tensor([0, *accumulate(chain(*sizes))], device="cpu").to(ids.device, non_blocking=ids.is_cuda)
    batches, types, hops, size = len(sizes), starts.shape[0] - 1, len(sizes[0]), 1024
    tiles = max(triton.cdiv(max(chain(*sizes)), size), 1)
    grid, inputs = (batches * hops * tiles,), (ids, starts, ends, types, hops, tiles)
    tallies = ids.new_empty(batches * types * hops * tiles)
    launch(tally_types_kernel, grid, tallies, *inputs, SIZE=size)
    order, sorted_ids, ranks = (torch.empty_like(ids) for _ in range(3))
    split = Split(order, sorted_ids, ranks, ids.new_empty(batches, types, hops))
    launch(place_types_kernel, grid, *split, tallies.cumsum(0), *inputs, SIZE=size)
    return split


@kernel()
def split_edges_kernel(
    by_type: tl.tensor,
    positions: tl.tensor,
    sources: tl.tensor,
    edge_index: tl.tensor,
    order: tl.tensor,
    ranks: tl.tensor,
    parts: tl.tensor,
    num_parts: tl.int64,
    num_edges: tl.int64,
    SIZE: tl.constexpr,
) -> None:
    """A program owns SIZE of the sorted edges in the three outputs. `parts` is [num_parts, 6], a `Part` a row."""
    i = own_items(SIZE)
    live, part, left = i < num_edges, 0 * i, num_parts
    while left > 1:  # a bisection for the last part that starts by i
        half = left // 2
        part = tl.where(tl.load(parts + 6 * (part + half)) <= i, part + half, part)
        left -= half
    own = parts + 6 * part
    start, stop, first_edge, last_edge = tl.load(own), tl.load(own + 1), tl.load(own + 2), tl.load(own + 3)
    first_node, first_source = tl.load(own + 4), tl.load(own + 5)
    position = first_edge + tl.load(order + i, live, 0)
    source = tl.load(ranks + first_node + tl.load(edge_index + position + first_edge, live, 0), live, 0)
    target = tl.load(ranks + first_node + tl.load(edge_index + position + last_edge, live, 0), live, 0)
    tl.store(by_type + i + start, source, live)
    tl.store(by_type + i + stop, target, live)
    tl.store(positions + i, position, live)
    tl.store(sources + position, first_source + source, live)


def split_edges(edge_index: Tensor, order: Tensor, ranks: Tensor, parts: Sequence[Part]) -> SplitEdges:
    table = torch.tensor(parts, dtype=torch.int64, device="cpu").to(order.device, non_blocking=order.is_cuda)
    out, count, size = SplitEdges(*map(torch.empty_like, (edge_index, order, order))), order.shape[0], 256
    args = *out, edge_index, order, ranks, table, len(parts), count
    launch(split_edges_kernel, (triton.cdiv(count, size),), *args, SIZE=size)
    return out
