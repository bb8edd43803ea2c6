"""A batch's nodes or edges by type: a counting sort."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.numba_ops.eligible import passing
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, fill, inner, launch, share, threaded
from thanos_gnn.kernels.types import Part, Split, SplitEdges

_TILE = 512
_FEW_TYPES = 24
"""Up to this many, comparing a vector of ids with every type's start is quicker than bisecting for each id."""


@inner
def _find_kinds(starts: Array, ids: Array, kinds: Array) -> np.uint64:
    """Write the types of as many of the first `ids` as fit in `kinds`, and return how many that is."""
    count, types = np.uint64(min(len(ids), len(kinds))), len(starts) - 1
    if types > _FEW_TYPES:
        for i in range(count):
            kinds[i] = passing(starts, 1, types, ids[i], 0) - 1
        return count
    fill(kinds, 0, count, 0)
    for kind in range(1, types):
        start = starts[kind]
        for i in range(count):
            kinds[i] += np.uint64(ids[i] >= start)
    return count


@allocating
def _split(part: int, parts: int, ids: Array, starts: Array, sizes: Array, firsts: Array, out: tuple) -> None:
    order, shifted, ranks, counts = out
    types, places, kinds = len(starts) - 1, np.empty(len(starts), np.int64), np.empty(_TILE, np.uint64)
    begin, end = share(part, parts, len(sizes))
    for batch in range(begin, end):
        first = at = firsts[batch]
        fill(places, 0, types, 0)
        for hop in range(sizes.shape[1]):
            for kind in range(types):
                counts[batch, kind, hop] = -places[kind]
            for tile in range(at, at + sizes[batch, hop], _TILE):
                count = _find_kinds(starts, ids[tile : at + sizes[batch, hop]], kinds)
                for i in range(count):
                    ranks[np.uint64(tile) + i] = places[kinds[i]]
                    places[kinds[i]] += 1
            for kind in range(types):
                counts[batch, kind, hop] += places[kind]
            at += sizes[batch, hop]
        at = first
        for kind in range(types):
            places[kind], at = at, at + places[kind]
        for tile in range(first, at, _TILE):
            for i in range(_find_kinds(starts, ids[tile:at], kinds)):
                place = np.uint64(places[kinds[i]] + ranks[np.uint64(tile) + i])
                order[place], shifted[place] = tile - first + np.int64(i), ids[np.uint64(tile) + i] - starts[kinds[i]]


def split_types(ids: Tensor, starts: Tensor, sizes: Sequence[Sequence[int]]) -> Split:
    hops, firsts = np.array(sizes, np.int64), np.array([0, *accumulate(map(sum, sizes))])
    counts = np.zeros((len(sizes), starts.shape[0] - 1, hops.shape[1]), np.int64)
    out = *np.empty((3, ids.shape[0]), np.int64), counts
    launch(_split, 5 * ids.shape[0], ids.numpy(), starts.numpy(), hops, firsts, out)
    return Split(*map(torch.from_numpy, out))


@threaded
def _split_edges(
    thread: int, threads: int, edge_index: Array, order: Array, ranks: Array, parts: Array, out: tuple
) -> None:
    by_type, positions, sources = out
    begin, end = share(thread, threads, len(order))
    for part in parts:
        start, stop, first_edge, last_edge, first_node, first_source = part
        for i in range(max(start, begin), min(stop, end)):
            position = first_edge + order[np.uint64(i)]
            source = ranks[np.uint64(first_node + edge_index[np.uint64(position + first_edge)])]
            target = ranks[np.uint64(first_node + edge_index[np.uint64(position + last_edge)])]
            by_type[np.uint64(i + start)], by_type[np.uint64(i + stop)] = source, target
            positions[np.uint64(i)], sources[np.uint64(position)] = position, first_source + source


def split_edges(edge_index: Tensor, order: Tensor, ranks: Tensor, parts: Sequence[Part]) -> SplitEdges:
    given, table = (edge_index.numpy(), order.numpy(), ranks.numpy()), np.array(parts, np.int64)
    out = tuple(np.empty(like.shape[0], np.int64) for like in (edge_index, order, order))
    launch(_split_edges, 5 * order.shape[0], *given, table.reshape(-1, len(Part._fields)), out)
    return SplitEdges(*map(torch.from_numpy, out))
