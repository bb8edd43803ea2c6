"""From one hop's sources to the next hop's rows: `count_kernel`, then `number_kernel`; `enter_kernel` for the seeds.

New nodes are numbered in the order of the edges that first claimed them. That is a running sum over programs, and
since none may wait for another, one launch leaves each program's tally and the next adds up those before its own.
`until`, `excluded` and `routes` are None where the request has none.
`group_keys` is N where groups are seeds, and otherwise 0.
"""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.launch import kernel
from thanos_gnn.kernels.triton_ops.numbering import EMPTY, claim, first_claim
from thanos_gnn.kernels.triton_ops.ranges import add_rows, slots_of
from thanos_gnn.kernels.triton_ops.rows import only_if
from thanos_gnn.kernels.triton_ops.scratch import (
    hop_counts,
    hop_extent,
    per_edge,
    per_node,
    per_row,
    table_of,
    tallies_of,
)


@triton.jit
def _seed_range(offsets: tl.tensor, width: tl.tensor, static: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The position of the batch's first seed, and their number. A lone static batch leaves `offsets` unwritten."""
    first, size = 0 * width, width
    if (static == 0) | (tl.num_programs(1) > 1):
        first = tl.load(offsets + tl.program_id(1))
        size = tl.load(offsets + tl.program_id(1) + 1) - first
    return first, size


@kernel()
def enter_kernel(
    words: tl.tensor,
    places: tl.tensor,
    values: tl.tensor,
    entries: tl.tensor,
    counts: tl.tensor,
    max_nodes: tl.int64,
    room: tl.int64,
    width: tl.int64,
    hops: tl.int64,
    num_nodes: tl.int64,
    table_size: tl.int64,
    shift: tl.int32,
    direct: tl.int32,
    indptr: tl.tensor,
    times: tl.tensor,
    until: tl.tensor,
    excluded: tl.tensor,
    num_excluded: tl.int64,
    num_arms: tl.int64,
    node_starts: tl.tensor,
    num_types: tl.int64,
    routes: tl.tensor,
    lanes: tl.int64,
    offsets: tl.tensor,
    group_keys: tl.int64,
    static: tl.int32,
    k: tl.int32,
    seeds: tl.tensor,
    SIZE: tl.constexpr,
) -> None:
    """One program owns a batch's seeds, SIZE at a time. It counts the bad ones, and makes them padding."""
    memory, rules = (words, places, max_nodes, room), (indptr, static, k)
    timing = None if until is None else (times, until)
    exclusion = None if excluded is None else (excluded, num_excluded, num_arms)
    routing = None if routes is None else (node_starts, num_types, routes, lanes)
    nodes, groups = per_node(memory)
    arrays, table = per_row(memory), table_of(entries, table_size, shift, direct)
    first_seed, size = _seed_range(offsets, width, static)
    at, bad, edges = tl.full([], 0, tl.int64), tl.full([], 0, tl.int32), tl.full([], 0, tl.int64)
    while at < size:
        local = at + tl.arange(0, SIZE)
        live = local < size
        seed = tl.load(seeds + first_seed + local, live, 0)
        real = live & (seed >= 0) & (seed < num_nodes)
        bad += tl.sum((live & ~real & ~only_if(static != 0, seed == -1)).to(tl.int32))
        node = tl.where(real, seed, -1)
        tl.store(nodes + local, node, live)
        tl.store(groups + local, local, live)
        edges = add_rows(rules, timing, exclusion, routing, (node, first_seed + local, live), arrays, local, edges)
        claim(table, local * group_keys + node, local, real)
        if group_keys > 0:
            claim(table, width * group_keys + node, local, real)
        at += SIZE
    own = hop_counts(counts, hops, tl.program_id(1), 0)
    tl.store(arrays[0], 0)
    tl.store(own - 1, bad)
    tl.store(own, 0)
    tl.store(own + 1, 0)
    tl.store(own + 2, size)
    tl.store(own + 3, edges)


@triton.jit
def _run_of(program: tl.tensor, start: tl.tensor, count: tl.tensor, SIZE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Which of `count` items from `start` a program owns: whole tiles, and none for programs past the count."""
    share = tl.cdiv(tl.cdiv(count, SIZE).to(tl.int32), tl.num_programs(0)).to(tl.int64) * SIZE
    first = share * program
    return start + first, start + tl.minimum(first + share, count)


@triton.jit
def _reached(memory: tl.tuple, group_keys: tl.tensor, edge: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The node that each `live` edge comes from, or -1, and its group."""
    _, sources, targets, _, _ = per_edge(memory)
    node = tl.load(sources + edge, live, -1)
    group = tl.full(edge.shape, 0, tl.int32)
    if group_keys > 0:
        group = tl.load(per_node(memory)[1] + tl.load(targets + edge, node >= 0, 0), node >= 0, 0)
    return node, group


@kernel()
def count_kernel(
    words: tl.tensor,
    places: tl.tensor,
    values: tl.tensor,
    entries: tl.tensor,
    counts: tl.tensor,
    max_nodes: tl.int64,
    room: tl.int64,
    width: tl.int64,
    hops: tl.int64,
    num_nodes: tl.int64,
    table_size: tl.int64,
    shift: tl.int32,
    direct: tl.int32,
    indptr: tl.tensor,
    times: tl.tensor,
    until: tl.tensor,
    excluded: tl.tensor,
    num_excluded: tl.int64,
    num_arms: tl.int64,
    node_starts: tl.tensor,
    num_types: tl.int64,
    routes: tl.tensor,
    lanes: tl.int64,
    offsets: tl.tensor,
    group_keys: tl.int64,
    static: tl.int32,
    k: tl.int32,
    depth: tl.int64,
    SIZE: tl.constexpr,
) -> None:
    """Reads the table, which nothing writes meanwhile. `k` is the next hop's fan-out, or 0.

    A program finds the first claim of each of its edges' sources, and tallies the new nodes and their slots. It also
    fills its share of `rows`, where a node that the batch holds more than once keeps only its first copy.
    """
    memory, rules = (words, places, max_nodes, room), (indptr, static, k)
    timing = None if until is None else (times, until)
    exclusion = None if excluded is None else (excluded, num_excluded, num_arms)
    routing = None if routes is None else (node_starts, num_types, routes + 3 * (depth + 1) * num_types * lanes, lanes)
    table, first_seed = table_of(entries, table_size, shift, direct), _seed_range(offsets, width, static)[0]
    first_row, num_rows, first_edge, num_edges = hop_extent(counts, hops, room, depth)
    at, end = _run_of(tl.program_id(0), first_edge, num_edges, SIZE)
    new, slots = tl.full([SIZE], 0, tl.int32), tl.full([SIZE], 0, tl.int64)
    while at < end:
        edge = at + tl.arange(0, SIZE)
        node, group = _reached(memory, group_keys, edge, edge < end)
        owner = first_claim(table, group * group_keys + node, node >= 0)
        tl.store(per_edge(memory)[3] + edge, owner, edge < end)
        won = owner == width + edge
        new += won.to(tl.int32)
        if k > 0:
            slots += slots_of(rules, timing, exclusion, routing, (node, first_seed + group, won))
        at += SIZE
    node_tallies, slot_tallies = tallies_of(memory)
    tl.store(node_tallies + tl.program_id(0), tl.sum(new))
    if k > 0:
        tl.store(slot_tallies + tl.program_id(0), tl.sum(slots))

    _, rows, routed, _, _ = per_row(memory)
    # Counted from the last program, so that in a small hop none has both edges and rows.
    at, end = _run_of(tl.num_programs(0) - 1 - tl.program_id(0), first_row * lanes, num_rows * lanes, SIZE)
    while at < end:
        position = at + tl.arange(0, SIZE)
        local = position if routes is None else position // lanes
        node = tl.load(per_node(memory)[0] + local, position < end, -1)
        row = node if routes is None else tl.load(routed + position, position < end, -1)
        if (depth == 0) | (group_keys > 0):
            row = tl.where(first_claim(table, width * group_keys + node, row >= 0) == local, row, -1)
        tl.store(rows + position, row, position < end)
        at += SIZE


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
    words: tl.tensor,
    places: tl.tensor,
    values: tl.tensor,
    entries: tl.tensor,
    counts: tl.tensor,
    max_nodes: tl.int64,
    room: tl.int64,
    width: tl.int64,
    hops: tl.int64,
    num_nodes: tl.int64,
    table_size: tl.int64,
    shift: tl.int32,
    direct: tl.int32,
    indptr: tl.tensor,
    times: tl.tensor,
    until: tl.tensor,
    excluded: tl.tensor,
    num_excluded: tl.int64,
    num_arms: tl.int64,
    node_starts: tl.tensor,
    num_types: tl.int64,
    routes: tl.tensor,
    lanes: tl.int64,
    offsets: tl.tensor,
    group_keys: tl.int64,
    static: tl.int32,
    k: tl.int32,
    depth: tl.int64,
    SIZE: tl.constexpr,
) -> None:
    """On the grid of `count_kernel`. A program writes the nodes that its edges reached first, as the next rows.

    In a static batch it also pads the nodes at its edges' positions. After the last hop it empties its share of
    the table. Program 0 writes the next hop's counts, which nothing in this launch reads.
    """
    memory, rules = (words, places, max_nodes, room), (indptr, static, k)
    timing = None if until is None else (times, until)
    exclusion = None if excluded is None else (excluded, num_excluded, num_arms)
    routing = None if routes is None else (node_starts, num_types, routes + 3 * (depth + 1) * num_types * lanes, lanes)
    nodes, groups = per_node(memory)
    arrays, table = per_row(memory), table_of(entries, table_size, shift, direct)
    _, _, _, owners, numbers = per_edge(memory)
    own, first_seed = hop_counts(counts, hops, tl.program_id(1), depth + 1), _seed_range(offsets, width, static)[0]
    known, drawn = tl.load(own), tl.load(own + 1)
    _, _, first_edge, num_edges = hop_extent(counts, hops, room, depth)
    at, end = _run_of(tl.program_id(0), first_edge, num_edges, SIZE)

    if (at < end) | (tl.program_id(0) == 0):
        node_tallies, slot_tallies = tallies_of(memory)
        # Only padding and the next hop's counts need the later programs' tallies.
        wanted = tl.where((tl.program_id(0) == 0) | (static != 0), tl.num_programs(0), tl.program_id(0))
        earlier_new, all_new = _sums(node_tallies, wanted, SIZE)
        next_local, next_edge, all_slots = known + earlier_new, drawn, 0 * drawn
        if k > 0:
            earlier_slots, all_slots = _sums(slot_tallies, wanted, SIZE)
            next_edge += earlier_slots
        if tl.program_id(0) == 0:
            tl.store(own + 2, known + tl.where(static != 0, num_edges, all_new))
            tl.store(own + 3, drawn + tl.where(static != 0, num_edges * k, all_slots))

        while at < end:
            edge = at + tl.arange(0, SIZE)
            node, group = _reached(memory, group_keys, edge, edge < end)
            won = tl.load(owners + edge, edge < end, -1) == width + edge
            local = next_local + (tl.cumsum(won.to(tl.int32), 0) - 1)
            tl.store(numbers + edge, local, won)
            tl.store(nodes + local, node, won)
            if group_keys > 0:
                tl.store(groups + local, group, won)
            if depth < hops - 1:
                reached = node, first_seed + group, won
                next_edge = add_rows(rules, timing, exclusion, routing, reached, arrays, local, next_edge)
                if group_keys > 0:
                    claim(table, width * group_keys + node, local, won)
            if static != 0:
                position = edge - first_edge
                padding = (edge < end) & (position >= all_new)
                tl.store(nodes + known + position, -1, padding)
                tl.store(arrays[0] + known + position + 1, drawn + (position + 1) * k, padding)
            at += SIZE
            if at < end:
                next_local += tl.sum(won.to(tl.int32))

    if depth == hops - 1:
        at, end = _run_of(tl.program_id(0), 0 * table_size, table_size, SIZE)
        while at < end:
            slot = at + tl.arange(0, SIZE)
            tl.store(table[0] + slot, EMPTY, slot < end)
            at += SIZE
