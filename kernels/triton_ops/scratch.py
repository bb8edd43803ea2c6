"""The memory in which the kernels of `expand` hand a batch to each other. A grid's second axis is the batch.

A batch has fewer than `max_nodes` nodes or rows, at most `room` edges and `width` seeds.
A seed claims its own position in the hash table, and edge e claims `width + e`.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.capacity import most_nodes, most_rows
from thanos_gnn.kernels.triton_ops.numbering import EMPTY
from thanos_gnn.kernels.types import Adjacency, Request

MOST_TALLIES = tl.constexpr(1024)
"""The most programs that share the numbering of one hop of one batch."""


class Scratch(NamedTuple):
    """As the kernels take it, in this order."""

    words: Tensor
    """int64, for what numbers the graph: six arrays a node, two an edge, and a tally of slots a program."""
    places: Tensor
    """int32, for what numbers the batch: one array a node, three an edge, and a tally of nodes a program."""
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
    table_size: int
    shift: int
    direct: int


def allocate(graph: Adjacency, request: Request, room: int) -> Scratch:
    batches, width, hops = len(request.sizes), max(request.sizes), len(request.fanouts)
    num_nodes, max_nodes = graph.num_nodes, most_nodes(graph, request, room)
    # Where groups are seeds, each expanded node is claimed once more, in a group of its own, to find its first copy.
    keys, claimed = ((width + 1) * num_nodes, 2 * max_nodes) if request.disjoint else (num_nodes, max_nodes)
    slack = 8 if claimed < 2**14 else 3  # a small batch waits for its longest probe, and a large one for memory
    table_size, shift = min(slack * claimed, max(keys, 1), 2**32), (width + room).bit_length()
    if keys.bit_length() + shift > 63:
        raise ValueError(f"{width} seeds with {room} edges are too many for a graph of {num_nodes} nodes: use fewer")
    new, max_nodes = graph.indptr.new_empty, max(max_nodes, most_rows(graph, request, room))
    return Scratch(
        words=new(batches, 6 * max_nodes + 2 * room + MOST_TALLIES.value),
        places=new(batches, max_nodes + 3 * room + MOST_TALLIES.value, dtype=torch.int32),
        values=new(batches, 2, room, dtype=torch.float32),
        entries=new(batches, table_size).fill_(EMPTY.value),
        counts=new(batches, 2 * hops + 5),
        max_nodes=max_nodes,
        room=room,
        width=width,
        hops=hops,
        num_nodes=num_nodes,
        table_size=table_size,
        shift=shift,
        direct=int(table_size >= keys),
    )


@triton.jit
def _batch() -> tl.tensor:
    return tl.program_id(1).to(tl.int64)


@triton.jit
def per_node(memory: tl.tuple) -> tl.tuple:
    """The batch's nodes and their groups. Here and below, `memory` is (words, places, max_nodes, room)."""
    words, places, max_nodes, room = memory
    return (
        words + _batch() * (6 * max_nodes + 2 * room + MOST_TALLIES),
        places + _batch() * (max_nodes + 3 * room + MOST_TALLIES),
    )


@triton.jit
def per_row(memory: tl.tuple) -> tl.tuple:
    """The batch's `rowptr` and `rows` and, if it has ranges, the rows to draw from and their starts and stops."""
    nodes, max_nodes = per_node(memory)[0], memory[2]
    return nodes + max_nodes, nodes + 2 * max_nodes, nodes + 3 * max_nodes, nodes + 4 * max_nodes, nodes + 5 * max_nodes


@triton.jit
def per_edge(memory: tl.tuple) -> tl.tuple:
    """The batch's arms, sources and targets; each source's first claim; the local id of each edge that made one."""
    _, _, max_nodes, room = memory
    nodes, groups = per_node(memory)
    arms, targets = nodes + 6 * max_nodes, groups + max_nodes
    return arms, arms + room, targets, targets + room, targets + 2 * room


@triton.jit
def tallies_of(memory: tl.tuple) -> tl.tuple:
    """Each program's new nodes, and their slots."""
    _, sources, _, _, numbers = per_edge(memory)
    return numbers + memory[3], sources + memory[3]


@triton.jit
def values_of(values: tl.tensor, room: tl.tensor) -> tl.tuple:
    """The batch's probabilities and scales."""
    return values + _batch() * 2 * room, values + (_batch() * 2 + 1) * room


@triton.jit
def table_of(entries: tl.tensor, size: tl.tensor, shift: tl.tensor, direct: tl.tensor) -> tl.tuple:
    return entries + _batch() * size, size, shift, direct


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
