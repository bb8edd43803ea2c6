"""The memory in which the kernels of `expand` hand a batch to each other. A grid's second axis is the batch.

A batch has fewer than `max_nodes` nodes or rows, at most `capacity` edges and `width` seeds.
A seed claims its own position in the hash table, and edge e claims `width + e`.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.capacity import most_nodes, most_rows
from thanos_gnn.kernels.triton_ops.numbering import EMPTY, Table
from thanos_gnn.kernels.types import Adjacency, Drawn, Request

MOST_TALLIES = tl.constexpr(1024)
"""The most programs that share the numbering of one hop of one batch."""


class Scratch(NamedTuple):
    """That of all batches. `buffers_of` cuts up the first three."""

    longs: Tensor
    """int64, for what numbers the graph: six arrays a node, two an edge, and a tally of slots a program."""
    ints: Tensor
    """int32, for what numbers the batch: one array a node, three an edge, and a tally of nodes a program."""
    floats: Tensor
    """float32: two arrays an edge."""
    entries: Tensor
    """The hash tables, which are empty between calls."""
    counts: Tensor
    """[batches, 2 hops + 5]: the bad seeds, and then the first node and first edge of each hop and of two more."""
    max_nodes: int
    capacity: int
    width: int
    hops: int
    num_nodes: int
    table_size: int
    shift: tl.int32
    direct: tl.int32


class Buffers(NamedTuple):
    """One batch's arrays. Those without a description are fields of `Expansion`."""

    nodes: tl.tensor
    groups: tl.tensor
    rowptr: tl.tensor
    rows: tl.tensor
    drawn_rows: tl.tensor
    """If the request has ranges: `rows` with every copy of a node, and where each range starts and stops."""
    starts: tl.tensor
    stops: tl.tensor
    drawn: Drawn
    first_claims: tl.tensor
    """For each edge, the first claim of its source."""
    local_ids: tl.tensor
    """For each edge that made the first claim, its source's."""


class HopCounts(NamedTuple):
    """Places in `Scratch.counts`. A hop's ends are the next one's firsts."""

    bad_seeds: tl.tensor
    """Only for hop 0."""
    first_node: tl.tensor
    first_edge: tl.tensor
    end_node: tl.tensor
    end_edge: tl.tensor


class HopExtent(NamedTuple):
    first_node: tl.tensor
    num_nodes: tl.tensor
    first_edge: tl.tensor
    num_edges: tl.tensor


def allocate(graph: Adjacency, request: Request, capacity: int) -> Scratch:
    batches, width, hops = len(request.sizes), max(request.sizes), len(request.fanouts)
    num_nodes, max_nodes = graph.num_nodes, most_nodes(graph, request, capacity)
    # Where groups are seeds, each expanded node is claimed once more, in a group of its own, to find its first copy.
    keys, claimed = ((width + 1) * num_nodes, 2 * max_nodes) if request.disjoint else (num_nodes, max_nodes)
    slack = 8 if claimed < 2**14 else 3  # a small batch waits for its longest probe, and a large one for memory
    table_size, shift = min(slack * claimed, max(keys, 1), 2**32), (width + capacity).bit_length()
    if keys.bit_length() + shift > 63:
        raise ValueError(
            f"{width} seeds with {capacity} edges are too many for a graph of {num_nodes} nodes: use fewer"
        )
    new, max_nodes = graph.indptr.new_empty, max(max_nodes, most_rows(graph, request, capacity))
    return Scratch(
        longs=new(batches, 6 * max_nodes + 2 * capacity + MOST_TALLIES.value),
        ints=new(batches, max_nodes + 3 * capacity + MOST_TALLIES.value, dtype=torch.int32),
        floats=new(batches, 2, capacity, dtype=torch.float32),
        entries=new(batches, table_size).fill_(EMPTY.value),
        counts=new(batches, 2 * hops + 5),
        max_nodes=max_nodes,
        capacity=capacity,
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
def buffers_of(scratch: Scratch) -> Buffers:
    """Those of this program's batch."""
    max_nodes, capacity = scratch.max_nodes, scratch.capacity
    nodes = scratch.longs + _batch() * (6 * max_nodes + 2 * capacity + MOST_TALLIES)
    groups = scratch.ints + _batch() * (max_nodes + 3 * capacity + MOST_TALLIES)
    arms, targets = nodes + 6 * max_nodes, groups + max_nodes
    probs, degree_over_k = scratch.floats + _batch() * 2 * capacity, scratch.floats + (_batch() * 2 + 1) * capacity
    return Buffers(
        nodes=nodes,
        groups=groups,
        rowptr=nodes + max_nodes,
        rows=nodes + 2 * max_nodes,
        drawn_rows=nodes + 3 * max_nodes,
        starts=nodes + 4 * max_nodes,
        stops=nodes + 5 * max_nodes,
        drawn=Drawn(arms, arms + capacity, targets, probs, degree_over_k),
        first_claims=targets + capacity,
        local_ids=targets + 2 * capacity,
    )


@triton.jit
def tallies_of(scratch: Scratch) -> tuple[tl.tensor, tl.tensor]:
    """Each program's new nodes, and their slots. They lie after the batch's last buffer of each type."""
    batch = buffers_of(scratch)
    return batch.local_ids + scratch.capacity, batch.drawn.sources + scratch.capacity


@triton.jit
def table_of(scratch: Scratch) -> Table:
    return Table(scratch.entries + _batch() * scratch.table_size, scratch.table_size, scratch.shift, scratch.direct)


@triton.jit
def hop_counts(scratch: Scratch, batch: tl.tensor, depth: tl.tensor) -> HopCounts:
    at = scratch.counts + batch.to(tl.int64) * (2 * scratch.hops + 5) + (1 + 2 * depth)
    return HopCounts(at - 1, at, at + 1, at + 2, at + 3)


@triton.jit
def hop_extent(scratch: Scratch, depth: tl.tensor) -> HopExtent:
    """A hop that does not fit has no nodes and no edges."""
    counts = hop_counts(scratch, _batch(), depth)
    first_node, first_edge = tl.load(counts.first_node), tl.load(counts.first_edge)
    end_node, end_edge = tl.load(counts.end_node), tl.load(counts.end_edge)
    fits = end_edge <= scratch.capacity
    return HopExtent(
        first_node.to(tl.int32),
        tl.where(fits, end_node - first_node, 0).to(tl.int32),
        first_edge,
        tl.where(fits, end_edge - first_edge, 0),
    )
