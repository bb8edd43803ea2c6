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
def _seed_range(offsets: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The position of the batch's first seed, and their number. A lone batch has no `offsets`."""
    first, size = 0 * width, width
    if offsets is not None:
        first = tl.load(offsets + tl.program_id(1))
        size = tl.load(offsets + tl.program_id(1) + 1) - first
    return first, size


@kernel()
def enter_kernel(
    words: tl.tensor,
    values: tl.tensor,
    entries: tl.tensor,
    counts: tl.tensor,
    max_nodes: tl.int64,
    room: tl.int64,
    width: tl.int64,
    hops: tl.int64,
    num_nodes: tl.int64,
    bits: tl.int64,
    shift: tl.int64,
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
    rules = indptr, static, k
    timing = None if until is None else (times, until)
    exclusion = None if excluded is None else (excluded, num_excluded, num_arms)
    routing = None if routes is None else (node_starts, num_types, routes, lanes)
    nodes, groups = per_node(words, max_nodes, room)
    arrays, table = per_row(words, max_nodes, room), table_of(entries, bits, shift)
    first_seed, size = _seed_range(offsets, width)
    at, bad, edges = tl.full([], 0, tl.int64), tl.full([], 0, tl.int64), tl.full([], 0, tl.int64)
    while at < size:
        local = at + tl.arange(0, SIZE)
        live = local < size
        seed = tl.load(seeds + first_seed + local, live, 0)
        real = live & (seed >= 0) & (seed < num_nodes)
        bad += tl.sum((live & ~real & ~only_if(static != 0, seed == -1)).to(tl.int64))
        node = tl.where(real, seed, -1)
        tl.store(nodes + local, node, live)
        tl.store(groups + local, local, live)
        edges = add_rows(rules, timing, exclusion, routing, (node, first_seed + local, live), arrays, local, edges)
        claim(table, local * group_keys + node, local, real)
        claim(table, width * group_keys + node, local, only_if(group_keys > 0, real))
        at += SIZE
    own = hop_counts(counts, hops, tl.program_id(1), 0)
    tl.store(arrays[0], 0)
    tl.store(own - 1, bad)
    tl.store(own, 0)
    tl.store(own + 1, 0)
    tl.store(own + 2, size)
    tl.store(own + 3, edges)


@triton.jit
def _own_run(start: tl.tensor, count: tl.tensor, SIZE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Which of `count` items from `start` this program owns: whole tiles, and none for programs past the count."""
    share = tl.cdiv(count, tl.num_programs(0).to(tl.int64) * SIZE) * SIZE
    first = share * tl.program_id(0)
    return start + first, start + tl.minimum(first + share, count)


@triton.jit
def _reached(
    words: tl.tensor, max_nodes: tl.tensor, room: tl.tensor, group_keys: tl.tensor, edge: tl.tensor, live: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The node that each `live` edge comes from, or -1, and its group."""
    _, sources, targets, _, _ = per_edge(words, max_nodes, room)
    node = tl.load(sources + edge, live, -1)
    grouped = only_if(group_keys > 0, node >= 0)
    return node, tl.load(per_node(words, max_nodes, room)[1] + tl.load(targets + edge, grouped, 0), grouped, 0)


@kernel()
def count_kernel(
    words: tl.tensor,
    values: tl.tensor,
    entries: tl.tensor,
    counts: tl.tensor,
    max_nodes: tl.int64,
    room: tl.int64,
    width: tl.int64,
    hops: tl.int64,
    num_nodes: tl.int64,
    bits: tl.int64,
    shift: tl.int64,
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
    rules = indptr, static, k
    timing = None if until is None else (times, until)
    exclusion = None if excluded is None else (excluded, num_excluded, num_arms)
    routing = None if routes is None else (node_starts, num_types, routes + 3 * (depth + 1) * num_types * lanes, lanes)
    table, first_seed = table_of(entries, bits, shift), _seed_range(offsets, width)[0]
    first_row, num_rows, first_edge, num_edges = hop_extent(counts, hops, room, depth)
    at, end = _own_run(first_edge, num_edges, SIZE)
    new, slots = tl.full([], 0, tl.int64), tl.full([], 0, tl.int64)
    while at < end:
        edge = at + tl.arange(0, SIZE)
        node, group = _reached(words, max_nodes, room, group_keys, edge, edge < end)
        owner = first_claim(table, group * group_keys + node, node >= 0)
        tl.store(per_edge(words, max_nodes, room)[3] + edge, owner, edge < end)
        won = owner == width + edge
        new += tl.sum(won.to(tl.int64))
        slots += tl.sum(slots_of(rules, timing, exclusion, routing, (node, first_seed + group, won)))
        at += SIZE
    tally = tallies_of(words, max_nodes, room) + 2 * tl.program_id(0)
    tl.store(tally, new)
    tl.store(tally + 1, slots)

    _, rows, routed, _, _ = per_row(words, max_nodes, room)
    at, end = _own_run(first_row * lanes, num_rows * lanes, SIZE)
    while at < end:
        position = at + tl.arange(0, SIZE)
        local = position if routes is None else position // lanes
        node = tl.load(per_node(words, max_nodes, room)[0] + local, position < end, -1)
        row = node if routes is None else tl.load(routed + position, position < end, -1)
        may_repeat = only_if((depth == 0) | (group_keys > 0), row >= 0)
        first_copy = first_claim(table, width * group_keys + node, may_repeat)
        tl.store(rows + position, tl.where(may_repeat & (first_copy != local), -1, row), position < end)
        at += SIZE


@kernel()
def number_kernel(
    words: tl.tensor,
    values: tl.tensor,
    entries: tl.tensor,
    counts: tl.tensor,
    max_nodes: tl.int64,
    room: tl.int64,
    width: tl.int64,
    hops: tl.int64,
    num_nodes: tl.int64,
    bits: tl.int64,
    shift: tl.int64,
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
    rules = indptr, static, k
    timing = None if until is None else (times, until)
    exclusion = None if excluded is None else (excluded, num_excluded, num_arms)
    routing = None if routes is None else (node_starts, num_types, routes + 3 * (depth + 1) * num_types * lanes, lanes)
    nodes, groups = per_node(words, max_nodes, room)
    arrays, table = per_row(words, max_nodes, room), table_of(entries, bits, shift)
    _, _, _, owners, numbers = per_edge(words, max_nodes, room)
    own, first_seed = hop_counts(counts, hops, tl.program_id(1), depth + 1), _seed_range(offsets, width)[0]
    known, drawn = tl.load(own), tl.load(own + 1)
    _, _, first_edge, num_edges = hop_extent(counts, hops, room, depth)
    at, end = _own_run(first_edge, num_edges, SIZE)

    next_local, next_edge, all_new, all_slots = known, drawn, 0 * known, 0 * known
    done = tl.where((at < end) | (tl.program_id(0) == 0), 0, tl.num_programs(0))
    while done < tl.num_programs(0):
        program = done + tl.arange(0, SIZE)
        tally = tallies_of(words, max_nodes, room) + 2 * program
        new = tl.load(tally, program < tl.num_programs(0), 0)
        slots = tl.load(tally + 1, program < tl.num_programs(0), 0)
        next_local += tl.sum(tl.where(program < tl.program_id(0), new, 0))
        next_edge += tl.sum(tl.where(program < tl.program_id(0), slots, 0))
        all_new, all_slots = all_new + tl.sum(new), all_slots + tl.sum(slots)
        done += SIZE
    if tl.program_id(0) == 0:
        tl.store(own + 2, known + tl.where(static != 0, num_edges, all_new))
        tl.store(own + 3, drawn + tl.where(static != 0, num_edges * k, all_slots))

    while at < end:
        edge = at + tl.arange(0, SIZE)
        won = tl.load(owners + edge, edge < end, -1) == width + edge
        node, group = _reached(words, max_nodes, room, group_keys, edge, won)
        local = next_local + tl.cumsum(won.to(tl.int64), 0) - 1
        tl.store(numbers + edge, local, won)
        tl.store(nodes + local, node, won)
        tl.store(groups + local, group, won)
        if depth < hops - 1:
            reached = node, first_seed + group, won
            next_edge = add_rows(rules, timing, exclusion, routing, reached, arrays, local, next_edge)
        next_local += tl.sum(won.to(tl.int64))
        claim(table, width * group_keys + node, local, only_if((group_keys > 0) & (depth < hops - 1), won))

        position = edge - first_edge
        padding = only_if(static != 0, (edge < end) & (position >= all_new))
        tl.store(nodes + known + position, -1, padding)
        tl.store(arrays[0] + known + position + 1, drawn + (position + 1) * k, padding)
        at += SIZE

    at, end = _own_run(0 * bits, tl.where(depth == hops - 1, 1, 0).to(tl.int64) << bits, SIZE)
    while at < end:
        slot = at + tl.arange(0, SIZE)
        tl.store(table[0] + slot, EMPTY, slot < end)
        at += SIZE
