"""From nodes to rows: which arms of each are eligible, and how many slots it gets at the fan-out `k`.

`exclusion` and `routing` are None where the request has no such thing.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from thanos_gnn.kernels import types
from thanos_gnn.kernels.triton_ops.eligible import Exclusion, count_to, excluded_in, past_excluded
from thanos_gnn.kernels.triton_ops.rows import extent, only_if, row_of
from thanos_gnn.kernels.triton_ops.scratch import Buffers

ALWAYS = tl.constexpr(types.ALWAYS)


class Rules(NamedTuple):
    """What a `Request` asks of every hop."""

    indptr: tl.tensor
    times: tl.tensor
    until: tl.tensor
    """Both are None without a limit in time."""
    since: tl.tensor
    """None without a lower one."""
    offsets: tl.tensor
    """Where each batch's seeds begin."""
    rows_per_node: tl.int64
    group_keys: tl.int64
    """The keys that a group takes up in the hash table: N where groups are seeds, and otherwise 0."""
    static: tl.int32


class Routing(NamedTuple):
    """As in `Routes`."""

    node_starts: tl.tensor
    num_types: tl.int64
    table: tl.tensor


class Nodes(NamedTuple):
    ids: tl.tensor
    seeds: tl.tensor
    """Where their seeds are in `until`."""
    live: tl.tensor


class Range(NamedTuple):
    row: tl.tensor
    """-1 for none."""
    start: tl.tensor
    stop: tl.tensor
    slots: tl.tensor


@triton.jit
def routing_at(rules: Rules, routing: Routing, depth: tl.tensor) -> Routing:
    """With its table moved on to that of a later hop."""
    node_starts, num_types, table = routing
    return Routing(node_starts, num_types, table + 3 * depth * num_types * rules.rows_per_node)


@triton.jit
def _open(rules: Rules, exclusion: Exclusion, routing: Routing, k: tl.tensor, nodes: Nodes, route: tl.tensor) -> Range:
    """That of one route of each `live` node."""
    node, seed, live = nodes
    real, row = only_if(k > 0, live & (node >= 0)), node
    if routing is not None:
        entry = routing.table + 3 * (row_of(routing.node_starts, routing.num_types, node) * rules.rows_per_node + route)
        shift, fanout, window = entry, entry + 1, entry + 2
        k = tl.load(fanout, real, 0)
        real &= k > 0
        row = tl.where(real, node + tl.load(shift, real, 0), -1)
    start, degree = extent(rules.indptr, row, real)
    if rules.until is not None:
        degree = count_to(rules.times + start, degree, tl.load(rules.until + seed, real, 0), 0)
    if rules.since is not None:
        timed = tl.where(tl.load(rules.times + start, degree > 0, 0) > ALWAYS, degree, 0)
        earlier = count_to(rules.times + start, timed, tl.load(rules.since + seed, real, 0) - 1, 0)
        start, degree = start + earlier, degree - earlier
    stop = start + degree
    if exclusion is not None:
        excluded = excluded_in(exclusion, tl.program_id(1), start, degree)
        degree -= excluded.size
    if routing is not None:
        late = tl.maximum(degree - tl.load(window, real, 0), 0).to(tl.int32)
        start += tl.where(late > 0, past_excluded(excluded, late), 0) if exclusion is not None else late
        degree -= late
    slots = tl.where(live, tl.where(rules.static != 0, k, tl.minimum(degree, k)), 0)
    return Range(row, start, stop, slots.to(tl.int64))


@triton.jit
def slots_of(rules: Rules, exclusion: Exclusion, routing: Routing, k: tl.tensor, nodes: Nodes) -> tl.tensor:
    """The slots of each `live` node, over all its routes."""
    slots = _open(rules, exclusion, routing, k, nodes, 0).slots
    if routing is not None:
        route = 1
        while (route < rules.rows_per_node) & (k > 0):
            slots += _open(rules, exclusion, routing, k, nodes, route).slots
            route += 1
    return slots


@triton.jit
def _write(batch: Buffers, at: tl.tensor, opened: Range, end: tl.tensor, live: tl.tensor, RANGES: tl.constexpr) -> None:
    tl.store(batch.rowptr + at + 1, end, live)
    if RANGES:
        tl.store(batch.drawn_rows + at, opened.row, live)
        tl.store(batch.starts + at, opened.start, live)
        tl.store(batch.stops + at, opened.stop, live)


@triton.jit
def add_rows(
    rules: Rules,
    exclusion: Exclusion,
    routing: Routing,
    k: tl.tensor,
    nodes: Nodes,
    batch: Buffers,
    local: tl.tensor,
    edges: tl.tensor,
) -> tl.tensor:
    """Write the rows of the `live` nodes, with their slots from number `edges` on, and return where those end."""
    if routing is not None:
        slots = slots_of(rules, exclusion, routing, k, nodes)
        end = edges + tl.cumsum(slots, 0) - slots
        route = 0
        while route < rules.rows_per_node:
            opened = _open(rules, exclusion, routing, k, nodes, route)
            end += opened.slots
            _write(batch, local * rules.rows_per_node + route, opened, end, nodes.live, True)
            route += 1
    else:
        opened = _open(rules, exclusion, routing, k, nodes, 0)
        slots = opened.slots
        _write(batch, local, opened, edges + tl.cumsum(slots, 0), nodes.live, rules.until is not None)
    return edges + tl.sum(slots)
