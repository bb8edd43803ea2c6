"""From one hop's sources to the next hop's rows: `count_kernel`, then `number_kernel`; `enter_kernel` for the seeds.

New nodes are numbered in the order of the edges that first claimed them. That is a running sum over programs, and
since none may wait for another, one launch leaves each program's tally and the next adds up those before its own.
`exclusion` and `routing` are None where the request has none. `k` is the fan-out of the rows being made, or 0.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.eligible import Exclusion
from thanos_gnn.kernels.triton_ops.launch import kernel
from thanos_gnn.kernels.triton_ops.numbering import EMPTY, Table, claim, first_claim
from thanos_gnn.kernels.triton_ops.ranges import Nodes, Routing, Rules, add_rows, routing_at, slots_of
from thanos_gnn.kernels.triton_ops.rows import only_if
from thanos_gnn.kernels.triton_ops.scratch import (
    Buffers,
    HopExtent,
    Scratch,
    buffers_of,
    hop_counts,
    hop_extent,
    table_of,
    tallies_of,
)


@triton.jit
def _seed_range(scratch: Scratch, rules: Rules) -> tuple[tl.tensor, tl.tensor]:
    """The position of the batch's first seed, and their number. A lone static batch leaves `offsets` unwritten."""
    first, size = 0 * scratch.width, scratch.width
    if (rules.static == 0) | (tl.num_programs(1) > 1):
        first = tl.load(rules.offsets + tl.program_id(1))
        size = tl.load(rules.offsets + tl.program_id(1) + 1) - first
    return first, size


@kernel()
def enter_kernel(
    scratch: Scratch,
    rules: Rules,
    exclusion: Exclusion,
    routing: Routing,
    k: tl.int32,
    seeds: tl.tensor,
    SIZE: tl.constexpr,
) -> None:
    """One program owns a batch's seeds, SIZE at a time. It counts the bad ones, and makes them padding."""
    batch, table, group_keys = buffers_of(scratch), table_of(scratch), rules.group_keys
    first_seed, size = _seed_range(scratch, rules)
    at, bad, edges = tl.full([], 0, tl.int64), tl.full([], 0, tl.int32), tl.full([], 0, tl.int64)
    while at < size:
        local = at + tl.arange(0, SIZE)
        live = local < size
        seed = tl.load(seeds + first_seed + local, live, 0)
        real = live & (seed >= 0) & (seed < scratch.num_nodes)
        bad += tl.sum((live & ~real & ~only_if(rules.static != 0, seed == -1)).to(tl.int32))
        node = tl.where(real, seed, -1)
        tl.store(batch.nodes + local, node, live)
        tl.store(batch.groups + local, local, live)
        edges = add_rows(rules, exclusion, routing, k, Nodes(node, first_seed + local, live), batch, local, edges)
        claim(table, local * group_keys + node, local, real)
        if group_keys > 0:
            claim(table, scratch.width * group_keys + node, local, real)
        at += SIZE
    counts = hop_counts(scratch, tl.program_id(1), 0)
    tl.store(batch.rowptr, 0)
    tl.store(counts.bad_seeds, bad)
    tl.store(counts.first_node, 0)
    tl.store(counts.first_edge, 0)
    tl.store(counts.end_node, size)
    tl.store(counts.end_edge, edges)


@triton.jit
def _run_of(program: tl.tensor, start: tl.tensor, count: tl.tensor, SIZE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Which of `count` items from `start` a program owns: whole tiles, and none for programs past the count."""
    share = tl.cdiv(tl.cdiv(count, SIZE).to(tl.int32), tl.num_programs(0)).to(tl.int64) * SIZE
    first = share * program
    return start + first, start + tl.minimum(first + share, count)


@triton.jit
def _reached(batch: Buffers, group_keys: tl.tensor, edge: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The node that each `live` edge comes from, or -1, and its group."""
    node = tl.load(batch.drawn.sources + edge, live, -1)
    group = tl.full(edge.shape, 0, tl.int32)
    if group_keys > 0:
        group = tl.load(batch.groups + tl.load(batch.drawn.targets + edge, node >= 0, 0), node >= 0, 0)
    return node, group


@triton.jit
def _fill_rows(
    scratch: Scratch,
    rules: Rules,
    table: Table,
    hop: HopExtent,
    depth: tl.tensor,
    ROUTED: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    """This program's share of a hop's `rows`. A node that the batch holds more than once keeps only its first copy."""
    batch, group_keys, per_node = buffers_of(scratch), rules.group_keys, rules.rows_per_node
    # Counted from the last program, so that in a small hop none has both edges and rows.
    program = tl.num_programs(0) - 1 - tl.program_id(0)
    at, end = _run_of(program, hop.first_node * per_node, hop.num_nodes * per_node, SIZE)
    while at < end:
        position = at + tl.arange(0, SIZE)
        local = position // per_node if ROUTED else position
        node = tl.load(batch.nodes + local, position < end, -1)
        row = tl.load(batch.drawn_rows + position, position < end, -1) if ROUTED else node
        if (depth == 0) | (group_keys > 0):
            row = tl.where(first_claim(table, scratch.width * group_keys + node, row >= 0) == local, row, -1)
        tl.store(batch.rows + position, row, position < end)
        at += SIZE


@kernel()
def count_kernel(
    scratch: Scratch,
    rules: Rules,
    exclusion: Exclusion,
    routing: Routing,
    k: tl.int32,
    depth: tl.int64,
    SIZE: tl.constexpr,
) -> None:
    """Reads the table, which nothing writes meanwhile.

    A program finds the first claim of each of its edges' sources, and tallies the new nodes and their slots. It also
    fills its share of `rows`.
    """
    next_routing = None if routing is None else routing_at(rules, routing, depth + 1)
    table, group_keys = table_of(scratch), rules.group_keys
    first_seed, _ = _seed_range(scratch, rules)
    hop = hop_extent(scratch, depth)
    at, end = _run_of(tl.program_id(0), hop.first_edge, hop.num_edges, SIZE)
    batch, new, slots = buffers_of(scratch), tl.full([SIZE], 0, tl.int32), tl.full([SIZE], 0, tl.int64)
    while at < end:
        edge = at + tl.arange(0, SIZE)
        node, group = _reached(batch, group_keys, edge, edge < end)
        first = first_claim(table, group * group_keys + node, node >= 0)
        tl.store(batch.first_claims + edge, first, edge < end)
        won = first == scratch.width + edge
        new += won.to(tl.int32)
        if k > 0:
            slots += slots_of(rules, exclusion, next_routing, k, Nodes(node, first_seed + group, won))
        at += SIZE
    node_tallies, slot_tallies = tallies_of(scratch)
    tl.store(node_tallies + tl.program_id(0), tl.sum(new))
    if k > 0:
        tl.store(slot_tallies + tl.program_id(0), tl.sum(slots))
    _fill_rows(scratch, rules, table, hop, depth, routing is not None, SIZE)


@triton.jit
def _sums(tallies: tl.tensor, count: tl.tensor, SIZE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The sum of the earlier programs' tallies, and of the first `count`."""
    earlier = tl.full([SIZE], 0, tallies.dtype.element_ty)
    total, at = earlier, 0
    while at < count:
        program = at + tl.arange(0, SIZE)
        tally = tl.load(tallies + program, program < count, 0)
        earlier, total = earlier + tl.where(program < tl.program_id(0), tally, 0), total + tally
        at += SIZE
    return tl.sum(earlier), tl.sum(total)


@kernel()
def number_kernel(
    scratch: Scratch,
    rules: Rules,
    exclusion: Exclusion,
    routing: Routing,
    k: tl.int32,
    depth: tl.int64,
    SIZE: tl.constexpr,
) -> None:
    """On the grid of `count_kernel`. A program writes the nodes that its edges reached first, as the next rows.

    In a static batch it also pads the nodes at its edges' positions. After the last hop it empties its share of
    the table. Program 0 writes the next hop's counts, which nothing in this launch reads.
    """
    next_routing = None if routing is None else routing_at(rules, routing, depth + 1)
    batch, table, group_keys, static = buffers_of(scratch), table_of(scratch), rules.group_keys, rules.static
    next_counts = hop_counts(scratch, tl.program_id(1), depth + 1)
    first_seed, _ = _seed_range(scratch, rules)
    known, drawn = tl.load(next_counts.first_node), tl.load(next_counts.first_edge)
    hop = hop_extent(scratch, depth)
    at, end = _run_of(tl.program_id(0), hop.first_edge, hop.num_edges, SIZE)

    if (at < end) | (tl.program_id(0) == 0):
        node_tallies, slot_tallies = tallies_of(scratch)
        # Only padding and the next hop's counts need the later programs' tallies.
        wanted = tl.where((tl.program_id(0) == 0) | (static != 0), tl.num_programs(0), tl.program_id(0))
        earlier_new, all_new = _sums(node_tallies, wanted, SIZE)
        next_local, next_edge, all_slots = known + earlier_new, drawn, 0 * drawn
        if k > 0:
            earlier_slots, all_slots = _sums(slot_tallies, wanted, SIZE)
            next_edge += earlier_slots
        if tl.program_id(0) == 0:
            tl.store(next_counts.end_node, known + tl.where(static != 0, hop.num_edges, all_new))
            tl.store(next_counts.end_edge, drawn + tl.where(static != 0, hop.num_edges * k, all_slots))

        while at < end:
            edge = at + tl.arange(0, SIZE)
            node, group = _reached(batch, group_keys, edge, edge < end)
            won = tl.load(batch.first_claims + edge, edge < end, -1) == scratch.width + edge
            local = next_local + (tl.cumsum(won.to(tl.int32), 0) - 1)
            tl.store(batch.local_ids + edge, local, won)
            tl.store(batch.nodes + local, node, won)
            if group_keys > 0:
                tl.store(batch.groups + local, group, won)
            if depth < scratch.hops - 1:
                reached = Nodes(node, first_seed + group, won)
                next_edge = add_rows(rules, exclusion, next_routing, k, reached, batch, local, next_edge)
                if group_keys > 0:
                    claim(table, scratch.width * group_keys + node, local, won)
            if static != 0:
                position = edge - hop.first_edge
                padding = (edge < end) & (position >= all_new)
                tl.store(batch.nodes + known + position, -1, padding)
                tl.store(batch.rowptr + known + position + 1, drawn + (position + 1) * k, padding)
            at += SIZE
            if at < end:
                next_local += tl.sum(won.to(tl.int32))

    if depth == scratch.hops - 1:
        at, end = _run_of(tl.program_id(0), 0 * table.size, table.size, SIZE)
        while at < end:
            slot = at + tl.arange(0, SIZE)
            tl.store(table.entries + slot, EMPTY, slot < end)
            at += SIZE
