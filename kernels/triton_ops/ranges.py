"""From nodes to rows: which arms of each are eligible, and how many slots it gets.

`rules` is (indptr, static, the hop's fan-out). `timing` is (times, until), `exclusion` is as in `eligible.py`, and
`routing` is (node starts, their number of types, the hop's table, lanes). Each of those three is None where the
request has no such thing. `nodes` is (their ids, where their seeds are in `until`, which of them are live).
"""

import triton
import triton.language as tl

from thanos_gnn.kernels.triton_ops.eligible import count_to, holes_in, past_holes
from thanos_gnn.kernels.triton_ops.rows import extent, only_if, row_of


@triton.jit
def _open(
    rules: tl.tuple, timing: tl.tuple, exclusion: tl.tuple, routing: tl.tuple, nodes: tl.tuple, lane: tl.tensor
) -> tl.tuple:
    """One lane of each `live` node: its row or -1, the start and stop of its range, and its slots."""
    indptr, static, k = rules
    node, seed, live = nodes
    real, row = only_if(k > 0, live & (node >= 0)), node
    if routing is not None:
        node_starts, num_types, table, lanes = routing
        route = table + 3 * (row_of(node_starts, num_types, node) * lanes + lane)
        k = tl.load(route + 1, real, 0)
        real &= k > 0
        row = tl.where(real, node + tl.load(route, real, 0), -1)
    start, degree = extent(indptr, row, real)
    if timing is not None:
        degree = count_to(timing[0] + start, degree, tl.load(timing[1] + seed, real, 0), 0)
    stop = start + degree
    if exclusion is not None:
        holes = holes_in(exclusion, tl.program_id(1), start, degree)
        degree -= holes[2]
    if routing is not None:
        late = tl.maximum(degree - tl.load(route + 2, real, 0), 0).to(tl.int32)
        start += tl.where(late > 0, past_holes(holes, late), 0) if exclusion is not None else late
        degree -= late
    return row, start, stop, tl.where(live, tl.where(static != 0, k, tl.minimum(degree, k)), 0).to(tl.int64)


@triton.jit
def slots_of(rules: tl.tuple, timing: tl.tuple, exclusion: tl.tuple, routing: tl.tuple, nodes: tl.tuple) -> tl.tensor:
    """The slots of each `live` node, over all its lanes."""
    slots = _open(rules, timing, exclusion, routing, nodes, 0)[3]
    if routing is not None:
        lane = 1
        while (lane < routing[3]) & (rules[2] > 0):
            slots += _open(rules, timing, exclusion, routing, nodes, lane)[3]
            lane += 1
    return slots


@triton.jit
def _write(
    arrays: tl.tuple, at: tl.tensor, opened: tl.tuple, end: tl.tensor, live: tl.tensor, RANGES: tl.constexpr
) -> None:
    rowptr, _, rows, starts, stops = arrays
    tl.store(rowptr + at + 1, end, live)
    if RANGES:
        tl.store(rows + at, opened[0], live)
        tl.store(starts + at, opened[1], live)
        tl.store(stops + at, opened[2], live)


@triton.jit
def add_rows(
    rules: tl.tuple,
    timing: tl.tuple,
    exclusion: tl.tuple,
    routing: tl.tuple,
    nodes: tl.tuple,
    arrays: tl.tuple,
    local: tl.tensor,
    edges: tl.tensor,
) -> tl.tensor:
    """Write the rows of the `live` nodes, with their slots from number `edges` on, and return where those end."""
    if routing is not None:
        slots, lanes = slots_of(rules, timing, exclusion, routing, nodes), routing[3]
        end = edges + tl.cumsum(slots, 0) - slots
        lane = 0
        while lane < lanes:
            opened = _open(rules, timing, exclusion, routing, nodes, lane)
            end += opened[3]
            _write(arrays, local * lanes + lane, opened, end, nodes[2], True)
            lane += 1
    else:
        opened = _open(rules, timing, exclusion, routing, nodes, 0)
        slots = opened[3]
        _write(arrays, local, opened, edges + tl.cumsum(slots, 0), nodes[2], timing is not None)
    return edges + tl.sum(slots)
