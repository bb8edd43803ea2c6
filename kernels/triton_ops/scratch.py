"""The memory in which the kernels of `expand` hand a batch to each other. A grid's second axis is the batch.

A batch has fewer than `max_nodes` nodes or rows, at most `room` edges and `width` seeds.
A seed claims its own position in the hash table, and edge e claims `width + e`.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.backend import Adjacency, Request
from thanos_gnn.kernels.room import most_nodes, most_rows
from thanos_gnn.kernels.triton_ops.numbering import EMPTY

MOST_TALLIES = tl.constexpr(2048)
"""The most programs that share the numbering of one hop of one batch."""


class Scratch(NamedTuple):
    """As the kernels take it, in this order."""

    words: Tensor
    """int64: seven arrays a node, five an edge, and two tallies a program."""
    values: Tensor
    """float32: two arrays an edge."""
    entries: Tensor
    """The hash tables, which are empty between calls."""
    counts: Tensor
    """[batches, 2 hops + 5]: the bad seeds, and then the first node and first edge of each hop and of two more."""
    max_nodes: int
    room: int
    width: int
    hops: int
    num_nodes: int
    bits: int
    shift: int


def allocate(graph: Adjacency, request: Request, room: int) -> Scratch:
    batches, width, hops = len(request.sizes), max(request.sizes), len(request.fanouts)
    num_nodes, max_nodes = graph.num_nodes, most_nodes(graph, request, room)
    # Where groups are seeds, each expanded node is claimed once more, in a group of its own, to find its first copy.
    keys, claimed = ((width + 1) * num_nodes, 2 * max_nodes) if request.disjoint else (num_nodes, max_nodes)
    bits, shift = (2 * claimed - 1).bit_length(), (width + room).bit_length()
    if keys.bit_length() + shift > 63:
        raise ValueError(f"{width} seeds with {room} edges are too many for a graph of {num_nodes} nodes: use fewer")
    new, max_nodes = graph.indptr.new_empty, max(max_nodes, most_rows(graph, request, room))
    words = new(batches, 7 * max_nodes + 5 * room + 2 * MOST_TALLIES.value)
    values, entries = new(batches, 2, room, dtype=torch.float32), new(batches, 1 << bits).fill_(EMPTY.value)
    return Scratch(
        words, values, entries, new(batches, 2 * hops + 5), max_nodes, room, width, hops, num_nodes, bits, shift
    )


@triton.jit
def _batch() -> tl.tensor:
    return tl.program_id(1).to(tl.int64)


@triton.jit
def per_node(words: tl.tensor, max_nodes: tl.tensor, room: tl.tensor) -> tl.tuple:
    """The batch's nodes and their groups."""
    own = words + _batch() * (7 * max_nodes + 5 * room + 2 * MOST_TALLIES)
    return own, own + max_nodes


@triton.jit
def per_row(words: tl.tensor, max_nodes: tl.tensor, room: tl.tensor) -> tl.tuple:
    """The batch's `rowptr` and `rows` and, if it has ranges, the rows to draw from and their starts and stops."""
    own = per_node(words, max_nodes, room)[0] + 2 * max_nodes
    return own, own + max_nodes, own + 2 * max_nodes, own + 3 * max_nodes, own + 4 * max_nodes


@triton.jit
def per_edge(words: tl.tensor, max_nodes: tl.tensor, room: tl.tensor) -> tl.tuple:
    """The batch's arms, sources and targets; each source's first claim; the local id of each edge that made one."""
    own = per_node(words, max_nodes, room)[0] + 7 * max_nodes
    return own, own + room, own + 2 * room, own + 3 * room, own + 4 * room


@triton.jit
def tallies_of(words: tl.tensor, max_nodes: tl.tensor, room: tl.tensor) -> tl.tensor:
    return per_edge(words, max_nodes, room)[0] + 5 * room


@triton.jit
def values_of(values: tl.tensor, room: tl.tensor) -> tl.tuple:
    """The batch's probabilities and scales."""
    return values + _batch() * 2 * room, values + (_batch() * 2 + 1) * room


@triton.jit
def table_of(entries: tl.tensor, bits: tl.tensor, shift: tl.tensor) -> tl.tuple:
    return entries + (_batch() << bits), bits, shift


@triton.jit
def hop_counts(counts: tl.tensor, hops: tl.tensor, batch: tl.tensor, depth: tl.tensor) -> tl.tensor:
    """Where a hop's first node is kept, and after it its first edge."""
    return counts + batch.to(tl.int64) * (2 * hops + 5) + (1 + 2 * depth)


@triton.jit
def hop_extent(counts: tl.tensor, hops: tl.tensor, room: tl.tensor, depth: tl.tensor) -> tl.tuple:
    """A hop's first node, number of nodes, first edge and number of edges. One that does not fit has none of either."""
    own = hop_counts(counts, hops, _batch(), depth)
    first_row, first_edge, end_row, end_edge = tl.load(own), tl.load(own + 1), tl.load(own + 2), tl.load(own + 3)
    fits = end_edge <= room
    return (
        first_row.to(tl.int32),
        tl.where(fits, end_row - first_row, 0).to(tl.int32),
        first_edge,
        tl.where(fits, end_edge - first_edge, 0),
    )
