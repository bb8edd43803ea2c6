"""The fused draw: capping and rounding in one launch, which writes only k results a row.

`weights` is None if every row is fresh, and `tickets`, `exclusion` and `askers` if the hop has none. `claims` is None
outside an expansion.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.blocks import Row
from thanos_gnn.kernels.triton_ops.capping import distribution_of
from thanos_gnn.kernels.triton_ops.collisions import collides, floyd, note_many
from thanos_gnn.kernels.triton_ops.eligible import Excluded, Exclusion, excluded_in, past_excluded
from thanos_gnn.kernels.triton_ops.launch import cdiv, kernel, launch, registers
from thanos_gnn.kernels.triton_ops.numbering import Table, claim
from thanos_gnn.kernels.triton_ops.rng import fold, hop_key
from thanos_gnn.kernels.triton_ops.rows import anywhere, extent, only_if, program_items, row_of
from thanos_gnn.kernels.triton_ops.shared import note_shared
from thanos_gnn.kernels.triton_ops.strata import note_strata
from thanos_gnn.kernels.triton_ops.summaries import BLOCK, first_block
from thanos_gnn.kernels.triton_ops.warp import WARP
from thanos_gnn.kernels.types import MAX_INT32, Askers, Drawn, Hop, Weights

ALL = MAX_INT32
"""A fan-out that no row exceeds."""

COPIED = tl.constexpr(256)
"""The slots of one program, where a hop takes every arm."""

SCHEDULERS = 512
"""About as many warps as a large GPU runs in one cycle. A smaller hop is spread over that many programs."""


class Graph(NamedTuple):
    indptr: tl.tensor
    indices: tl.tensor


class Frontier(NamedTuple):
    """As in `Hop`."""

    rows: tl.tensor
    rowptr: tl.tensor
    starts: tl.tensor
    stops: tl.tensor
    """Both are None without ranges."""
    num_rows: tl.int64
    first_target: tl.int64
    depth: tl.int32


class Claims(NamedTuple):
    """Within an expansion, each source claims its slot in the hash table."""

    table: Table
    groups: tl.tensor
    """Each node's."""
    group_keys: tl.tensor
    """The keys that a group takes up."""
    first_position: tl.tensor
    """What slot 0 claims."""
    rows_per_node: tl.tensor


@triton.jit
def _emit(
    drawn: Drawn,
    indices: tl.tensor,
    claims: Claims,
    slot: tl.tensor,
    live: tl.tensor,
    arm: tl.tensor,
    target: tl.tensor,
    prob: tl.tensor,
    degree_over_k: tl.tensor,
) -> None:
    """Write the `live` slots; an arm of -1 makes one padding."""
    if claims is not None:
        target //= claims.rows_per_node
    real = live & (arm >= 0)
    source = tl.load(indices + arm, real, -1).to(tl.int64)
    tl.store(drawn.arms + slot, arm, live)
    tl.store(drawn.sources + slot, source, live)
    tl.store(drawn.targets + slot, tl.where(real, target, -1), live)
    tl.store(drawn.probs + slot, tl.where(real, prob, 1.0), live)
    tl.store(drawn.degree_over_k + slot, tl.where(real, degree_over_k, 0.0), live)
    if claims is not None:
        group = tl.load(claims.groups + target + 0 * slot, only_if(claims.group_keys > 0, real), 0)
        claim(claims.table, group * claims.group_keys + source, claims.first_position + slot, real)


@triton.jit
def _range(indptr: tl.tensor, frontier: Frontier, position: tl.tensor, row: tl.tensor) -> tl.tuple:
    """Where each row's range starts, its length, the row's arms before it, and whether the row goes on after it."""
    start, span = extent(indptr, row, row >= 0)
    passed, has_more = tl.full(span.shape, 0, tl.int32), tl.full(span.shape, 0, tl.int1)
    if frontier.stops is not None:
        origin, stop = start, tl.load(frontier.stops + position, row >= 0, 0)
        start, has_more = tl.load(frontier.starts + position, row >= 0, 0), stop < start + span
        span, passed = (stop - start).to(tl.int32), (start - origin).to(tl.int32)
    return start, span, passed, has_more


@triton.jit
def _batch_of(askers: Askers, position: tl.tensor, live: tl.tensor) -> tl.tensor:
    """The number under which each row's excluded arms are listed."""
    return tl.program_id(1) if askers is None else tl.load(askers.batches + position, live, 0)


@triton.jit
def draw_rows(
    graph: Graph,
    weights: Weights,
    gamma: tl.tensor,
    tickets: tl.tensor,
    frontier: Frontier,
    exclusion: Exclusion,
    askers: Askers,
    drawn: Drawn,
    claims: Claims,
    key: tl.tensor,
    fanout: tl.tensor,
    rows_each: tl.tensor,
    LATE: tl.constexpr,
) -> None:
    """A program is one warp, and owns the output slots of `rows_each` rows. A thread takes one slot at a time.

    Learned picks, shared ones and uniform ones too many for a warp are first *noted* in the row's own slots.
    Searching and writing so take turns at the registers. It takes more of those if a learned range may start `LATE`.
    """
    thread, width = tl.arange(0, WARP), tl.minimum(fanout, WARP)
    member = thread // width
    position, leader = tl.program_id(0) * rows_each + member, member * width
    present = (member < rows_each) & (position < frontier.num_rows)
    node = tl.load(frontier.rows + position, present, -1)
    first_slot, slots = extent(frontier.rowptr, position, present)
    start, span, passed, has_more = _range(graph.indptr, frontier, position, node)
    if not LATE:
        passed = tl.zeros_like(passed)
    excluded = None if exclusion is None else excluded_in(exclusion, _batch_of(askers, position, present), start, span)
    asked_at = position
    if askers is not None:
        key = hop_key(tl.load(askers.streams + position, present, 0), frontier.depth)
        asked_at = tl.load(askers.positions + position, present, 0)
    degree, k = span if excluded is None else span - excluded.size, tl.minimum(fanout, slots)
    contested = (degree > k) & (k > 0)

    learned, early = thread < 0, passed % BLOCK
    if weights is not None:
        # Read once: an update on another stream may change a stamp at any time.
        stamp = tl.load(weights.stamps + node, node >= 0, 0, volatile=True)
        learned = (stamp == tl.load(weights.generation)) & contested
        if anywhere(learned):
            blocks, reach = first_block(start - passed, node) + passed // BLOCK, early + span
            row = Row(start - early, blocks, reach, tl.where(has_more, reach // BLOCK, -1), early)
            in_row = (
                None
                if excluded is None
                else Excluded(excluded.keys, excluded.first, excluded.size, excluded.origin - early)
            )
            wanted, row_key = tl.where(learned, k, 0), fold(key, asked_at)
            distribution = distribution_of(
                weights, gamma, row, in_row, wanted, leader, drawn, first_slot, passed > 0, frontier.stops is not None
            )
            note_strata(weights, row, in_row, distribution, wanted, leader, width, row_key, drawn, first_slot)
    if tickets is not None:
        noted, wanted = contested, tl.where(contested, k, 0)
        note_shared(tickets, start, degree, excluded, wanted, leader, width, key, drawn, first_slot)
    else:
        noted = learned | (contested & (k > WARP))
        if fanout > WARP and anywhere(noted & ~learned):
            note_many(drawn, first_slot, fold(key, asked_at), degree, k)
    tl.debug_barrier()  # other threads noted the picks

    size, slot = tl.maximum(degree, k).to(tl.float64), thread - leader
    even_prob, degree_over_k = (k / size).to(tl.float32), (size / k).to(tl.float32)
    while anywhere(slot < slots):
        pick = tl.load(drawn.arms + first_slot + slot, noted & (slot < k), slot).to(tl.int32)
        prob = tl.load(drawn.probs + first_slot + slot, learned & (slot < k), even_prob)
        if anywhere(contested & ~noted):
            first, second = floyd(fold(key, asked_at), degree, k, slot)
            collided = collides(thread < 0, first, second, leader, width)
            pick = tl.where(contested & ~noted, tl.where(collided, second, first), pick)
        if excluded is not None:
            pick = tl.where(learned, pick, past_excluded(excluded, pick))
        arm = tl.where(slot < tl.minimum(degree, k), start + pick - tl.where(learned, early, 0), -1)
        tl.debug_barrier()  # a warp of 64 holds each slot twice, and both must read it before either writes
        at, live, target = first_slot + slot, slot < slots, frontier.first_target + position
        _emit(drawn, graph.indices, claims, at, live, arm, target, prob, degree_over_k)
        slot += width


@triton.jit
def take_all(
    graph: Graph, frontier: Frontier, exclusion: Exclusion, askers: Askers, drawn: Drawn, claims: Claims
) -> None:
    """Fan-out -1. A program owns COPIED output slots, of whichever rows, so a hub is spread over many."""
    slot = tl.load(frontier.rowptr) + program_items(COPIED)
    live = slot < tl.load(frontier.rowptr + frontier.num_rows)
    if anywhere(live):
        position = row_of(frontier.rowptr, frontier.num_rows, slot)
        start, span, _, _ = _range(graph.indptr, frontier, position, tl.load(frontier.rows + position))
        offset = slot - tl.load(frontier.rowptr + position)
        if exclusion is not None:
            offset = past_excluded(excluded_in(exclusion, _batch_of(askers, position, live), start, span), offset)
        arm = tl.where(offset < span, start + offset, -1)
        _emit(drawn, graph.indices, claims, slot, live, arm, frontier.first_target + position, 1.0, 1.0)


def programs_for(
    k: int, num_rows: int, num_slots: int, batches: int, is_plain: bool
) -> tuple[int, int, dict[str, int]]:
    """The programs of each batch's hop, the rows that each owns, and the launch options."""
    if k == ALL:
        return cdiv(num_slots, COPIED.value), 0, {"TAKES_ALL": True}
    rows_each = max(min(WARP.value // k, cdiv(num_rows * batches, SCHEDULERS)), 1)
    budget = registers(96 if is_plain else 168)  # exclusions and late starts need more
    return cdiv(num_rows, rows_each), rows_each, {"TAKES_ALL": False, "num_warps": 1, **budget}


@kernel()
def draw_kernel(
    graph: Graph,
    weights: Weights,
    tickets: tl.tensor,
    gamma: tl.float64,
    frontier: Frontier,
    exclusion: Exclusion,
    askers: Askers,
    drawn: Drawn,
    stream: tl.tensor,
    k: tl.int32,
    rows_each: tl.int32,
    TAKES_ALL: tl.constexpr,
) -> None:
    """One hop on its own."""
    if TAKES_ALL:
        take_all(graph, frontier, exclusion, askers, drawn, None)
    else:
        key = hop_key(tl.load(stream), frontier.depth)
        draw_rows(graph, weights, gamma, tickets, frontier, exclusion, askers, drawn, None, key, k, rows_each, True)


def exclusion_of(excluded: Tensor | None, indices: Tensor) -> Exclusion | None:
    return None if excluded is None else Exclusion(excluded, excluded.shape[0], indices.shape[0])


def deciding(weights: Weights | None, tickets: Tensor | None, k: int) -> tuple[Weights | None, Tensor | None]:
    """Only that one of the two which decides between a row's arms, if any, so that no more kernels are compiled."""
    if k == ALL:
        return None, None
    return (None, tickets) if weights is None else (weights, None)


def draw(indptr: Tensor, indices: Tensor, weights: Weights | None, gamma: float, hop: Hop, stream: Tensor) -> Drawn:
    dtypes = torch.int64, torch.int64, torch.int64, torch.float32, torch.float32
    drawn = Drawn(*(indptr.new_empty(hop.num_edges, dtype=dtype) for dtype in dtypes))
    if hop.num_edges:
        k = ALL if hop.fanout == -1 else min(hop.fanout, ALL)
        programs, rows_each, options = programs_for(k, len(hop.rows), hop.num_edges, 1, hop.excluded is None)
        starts, stops = hop.ranges or (None, None)
        frontier = Frontier(hop.rows, hop.rowptr, starts, stops, len(hop.rows), hop.first_target, hop.depth)
        inputs = Graph(indptr, indices), *deciding(weights, hop.tickets, k), float(gamma)
        rows = frontier, exclusion_of(hop.excluded, indices), hop.askers
        launch(draw_kernel, (programs,), *inputs, *rows, drawn, stream, k, rows_each, **options)
    return drawn
