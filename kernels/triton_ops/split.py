"""A batch's nodes or edges by type: a counting sort.

Each hop of each batch is cut into tiles. `tallies` is [batches, types, hops, tiles], which is the order of the sorted
ids, so its running sum says where each tile's ids of each type go.
"""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.launch import cdiv, kernel, launch
from thanos_gnn.kernels.triton_ops.rows import program_items
from thanos_gnn.kernels.types import Part, Split, SplitEdges


class Tiling(NamedTuple):
    ids: tl.tensor
    starts: tl.tensor
    """Each type's first id."""
    ends: tl.tensor
    """0, and where each hop of each batch ends."""
    types: tl.int64
    hops: tl.int64
    tiles: tl.int64


@triton.jit
def _tile(tiling: Tiling, SIZE: tl.constexpr) -> tl.tuple:
    """This program's batch, its number among that batch's, its positions, and their ids; -1 past the hop's end."""
    program, hops, tiles = tl.program_id(0).to(tl.int64), tiling.hops, tiling.tiles
    hop = program // tiles
    position = tl.load(tiling.ends + hop) + program % tiles * SIZE + tl.arange(0, SIZE)
    ids = tl.load(tiling.ids + position, position < tl.load(tiling.ends + hop + 1), -1)
    return hop // hops, program % (hops * tiles), position, ids


@kernel()
def tally_types_kernel(tallies: tl.tensor, tiling: Tiling, SIZE: tl.constexpr) -> None:
    """A program owns one tile's tally of every type."""
    _, starts, _, types, hops, tiles = tiling
    batch, tile, _position, ids = _tile(tiling, SIZE)
    kind = 0
    while kind < types:
        of_type = (tl.load(starts + kind) <= ids) & (ids < tl.load(starts + kind + 1))
        tl.store(tallies + (batch * types + kind) * hops * tiles + tile, tl.sum(of_type.to(tl.int32)))
        kind += 1


@kernel()
def place_types_kernel(out: Split, totals: tl.tensor, tiling: Tiling, SIZE: tl.constexpr) -> None:
    """A program owns its tile's ids in `out`, and a hop's first owns that hop's `counts`.

    `totals` is the running sum of the tallies.
    """
    _, starts, ends, types, hops, tiles = tiling
    batch, tile, position, ids = _tile(tiling, SIZE)
    first_of_batch = tl.load(ends + batch * hops)
    kind = 0
    while kind < types:
        part = (batch * types + kind) * hops * tiles
        before = tl.load(totals + part + tile - 1, part + tile > 0, 0)
        if tile % tiles == 0:
            tl.store(out.counts + (part + tile) // tiles, tl.load(totals + part + tile + tiles - 1) - before)
        if tl.load(totals + part + tile) > before:
            start = tl.load(starts + kind)
            of_type = (start <= ids) & (ids < tl.load(starts + kind + 1))
            place = before + tl.cumsum(of_type.to(tl.int32), 0) - 1
            tl.store(out.order + place, position - first_of_batch, of_type)
            tl.store(out.ids + place, ids - start, of_type)
            tl.store(out.ranks + position, place - tl.load(totals + part - 1, part > 0, 0), of_type)
        kind += 1


def split_types(ids: Tensor, starts: Tensor, sizes: Sequence[Sequence[int]]) -> Split:
    ends = torch.tensor([0, *accumulate(chain(*sizes))], device="cpu").to(ids.device, non_blocking=ids.is_cuda)
    batches, types, hops, size = len(sizes), starts.shape[0] - 1, len(sizes[0]), 1024
    tiles = max(cdiv(max(chain(*sizes)), size), 1)
    grid, tiling = (batches * hops * tiles,), Tiling(ids, starts, ends, types, hops, tiles)
    tallies = ids.new_empty(batches * types * hops * tiles)
    launch(tally_types_kernel, grid, tallies, tiling, SIZE=size)
    order, sorted_ids, ranks = (torch.empty_like(ids) for _ in range(3))
    split = Split(order, sorted_ids, ranks, ids.new_empty(batches, types, hops))
    launch(place_types_kernel, grid, split, tallies.cumsum(0), tiling, SIZE=size)
    return split


@kernel()
def split_edges_kernel(
    out: SplitEdges,
    edge_index: tl.tensor,
    order: tl.tensor,
    ranks: tl.tensor,
    parts: tl.tensor,
    num_parts: tl.int64,
    num_edges: tl.int64,
    SIZE: tl.constexpr,
) -> None:
    """A program owns SIZE of the sorted edges in `out`. `parts` is [num_parts, 6], a `Part` a row."""
    i = program_items(SIZE)
    live, part, left = i < num_edges, 0 * i, num_parts
    while left > 1:  # a bisection for the last part that starts by i
        half = left // 2
        part = tl.where(tl.load(parts + 6 * (part + half)) <= i, part + half, part)
        left -= half
    entry = parts + 6 * part
    start, stop, first_edge, last_edge = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2), tl.load(entry + 3)
    first_node, first_source = tl.load(entry + 4), tl.load(entry + 5)
    position = first_edge + tl.load(order + i, live, 0)
    source = tl.load(ranks + first_node + tl.load(edge_index + position + first_edge, live, 0), live, 0)
    target = tl.load(ranks + first_node + tl.load(edge_index + position + last_edge, live, 0), live, 0)
    tl.store(out.edge_index + i + start, source, live)
    tl.store(out.edge_index + i + stop, target, live)
    tl.store(out.positions + i, position, live)
    tl.store(out.sources + position, first_source + source, live)


def split_edges(edge_index: Tensor, order: Tensor, ranks: Tensor, parts: Sequence[Part]) -> SplitEdges:
    table = torch.tensor(parts, dtype=torch.int64, device="cpu").to(order.device, non_blocking=order.is_cuda)
    out, count, size = SplitEdges(*map(torch.empty_like, (edge_index, order, order))), order.shape[0], 256
    args = out, edge_index, order, ranks, table, len(parts), count
    launch(split_edges_kernel, (cdiv(count, size),), *args, SIZE=size)
    return out
