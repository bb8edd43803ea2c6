"""The fused draw: capping and rounding in one launch, which writes only k results a row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.collisions import collides, floyd, note_many
from thanos_gnn.kernels.triton_ops.eligible import holes_in, past_holes
from thanos_gnn.kernels.triton_ops.launch import kernel, launch, registers
from thanos_gnn.kernels.triton_ops.numbering import claim
from thanos_gnn.kernels.triton_ops.rng import fold, hop_key
from thanos_gnn.kernels.triton_ops.rows import anywhere, extent, only_if, own_items, row_of
from thanos_gnn.kernels.triton_ops.shared import note_shared
from thanos_gnn.kernels.triton_ops.strata import note_learned
from thanos_gnn.kernels.triton_ops.summaries import BLOCK, first_block
from thanos_gnn.kernels.triton_ops.warp import WARP
from thanos_gnn.kernels.types import Drawn, Hop, Weights

ALL = 2**31 - 1
"""A fan-out that no row exceeds."""

COPIED = tl.constexpr(256)
"""The slots of one program, where a hop takes every arm."""

SCHEDULERS = 512
"""About as many warps as a large GPU runs in one cycle. A smaller hop is spread over that many programs."""


@triton.jit
def _emit(
    drawn: tl.tuple,
    indices: tl.tensor,
    claims: tl.tuple,
    slot: tl.tensor,
    live: tl.tensor,
    arm: tl.tensor,
    target: tl.tensor,
    prob: tl.tensor,
    scale: tl.tensor,
) -> None:
    """Write the `live` slots; an arm of -1 makes one padding.

    Within an expansion each source also claims its slot. `claims` is then the table, each node's group, the
    keys that a group takes up, the position of slot 0, and the rows that a node has.
    """
    arms, sources, targets, probs, scales = drawn
    if claims is not None:
        target //= claims[4]
    real = live & (arm >= 0)
    source = tl.load(indices + arm, real, -1).to(tl.int64)
    tl.store(arms + slot, arm, live)
    tl.store(sources + slot, source, live)
    tl.store(targets + slot, tl.where(real, target, -1), live)
    tl.store(probs + slot, tl.where(real, prob, 1.0), live)
    tl.store(scales + slot, tl.where(real, scale, 0.0), live)
    if claims is not None:
        table, groups, group_keys, first_position, _ = claims
        group = tl.load(groups + target + 0 * slot, only_if(group_keys > 0, real), 0)
        claim(table, group * group_keys + source, first_position + slot, real)


@triton.jit
def _range(indptr: tl.tensor, ranges: tl.tuple, position: tl.tensor, row: tl.tensor) -> tl.tuple:
    """Where each row's range starts, its length, and whether the row goes on after it."""
    start, span = extent(indptr, row, row >= 0)
    has_more = tl.full(span.shape, 0, tl.int1)
    if ranges is not None:
        stop = tl.load(ranges[1] + position, row >= 0, 0)
        start, has_more = tl.load(ranges[0] + position, row >= 0, 0), stop < start + span
        span = (stop - start).to(tl.int32)
    return start, span, has_more


@triton.jit
def _batch_of(askers: tl.tuple, position: tl.tensor, live: tl.tensor) -> tl.tensor:
    """The number under which each row's excluded arms are listed."""
    return tl.program_id(1) if askers is None else tl.load(askers[2] + position, live, 0)


@triton.jit
def draw_rows(
    graph: tl.tuple,
    policy: tl.tuple,
    tickets: tl.tensor,
    frontier: tl.tuple,
    ranges: tl.tuple,
    exclusion: tl.tuple,
    askers: tl.tuple,
    drawn: tl.tuple,
    claims: tl.tuple,
    key: tl.tensor,
    fanout: tl.tensor,
    rows_each: tl.tensor,
) -> None:
    """A program is one warp, and owns the output slots of `rows_each` rows. A thread takes one slot at a time.

    `policy` is `Weights` and gamma, or None if every row is fresh. Learned picks, shared ones and uniform ones too
    many for a warp are first *noted* in the row's own outputs. Searching and writing so take turns at the registers.
    """
    indptr, indices = graph
    rows, rowptr, num_rows, first_target = frontier
    thread, width = tl.arange(0, WARP), tl.minimum(fanout, WARP)
    member = thread // width
    position, leader = tl.program_id(0) * rows_each + member, member * width
    present = (member < rows_each) & (position < num_rows)
    node = tl.load(rows + position, present, -1)
    first_slot, slots = extent(rowptr, position, present)
    start, span, has_more = _range(indptr, ranges, position, node)
    holes = None if exclusion is None else holes_in(exclusion, _batch_of(askers, position, present), start, span)
    asked_at = position
    if askers is not None:
        key = hop_key(tl.load(askers[0] + position, present, 0), askers[3])
        asked_at = tl.load(askers[1] + position, present, 0)
    degree, k = span if holes is None else span - holes[2], tl.minimum(fanout, slots)
    contested = (degree > k) & (k > 0)

    arms, sources, targets, probs, _ = drawn
    learned = thread < 0
    if policy is not None:
        # Read once: an update on another stream may change a stamp at any time.
        learned = (tl.load(policy[2] + node, node >= 0, 0, volatile=True) == tl.load(policy[3])) & contested
        if anywhere(learned):
            row = start, first_block(start, node), span, tl.where(has_more, span // BLOCK, -1)
            outputs, wanted = (arms, probs, first_slot), tl.where(learned, k, 0)
            note_learned(outputs, policy, row, holes, fold(key, asked_at), wanted, leader, width, ranges is not None)
    if tickets is not None:
        noted, wanted = contested, tl.where(contested, k, 0)
        note_shared((arms, sources, first_slot), (tickets, start, degree), holes, key, wanted, leader, width)
    else:
        noted = learned | (contested & (k > WARP))
        if fanout > WARP and anywhere(noted & ~learned):
            note_many((arms + first_slot, sources + first_slot, targets + first_slot), fold(key, asked_at), degree, k)
    tl.debug_barrier()  # other threads noted the picks

    size, slot = tl.maximum(degree, k).to(tl.float64), thread - leader
    even_prob, scale = (k / size).to(tl.float32), (size / k).to(tl.float32)
    while anywhere(slot < slots):
        pick = tl.load(arms + first_slot + slot, noted & (slot < k), slot).to(tl.int32)
        prob = tl.load(probs + first_slot + slot, learned & (slot < k), even_prob)
        if anywhere(contested & ~noted):
            first, second = floyd(fold(key, asked_at), degree, k, slot)
            collided = collides(thread < 0, first, second, leader, width)
            pick = tl.where(contested & ~noted, tl.where(collided, second, first), pick)
        if holes is not None:
            pick = tl.where(learned, pick, past_holes(holes, pick))
        arm = tl.where(slot < tl.minimum(degree, k), start + pick, -1)
        tl.debug_barrier()  # a warp of 64 holds each slot twice, and both must read it before either writes
        _emit(drawn, indices, claims, first_slot + slot, slot < slots, arm, first_target + position, prob, scale)
        slot += width


@triton.jit
def take_all(
    graph: tl.tuple,
    frontier: tl.tuple,
    ranges: tl.tuple,
    exclusion: tl.tuple,
    askers: tl.tuple,
    drawn: tl.tuple,
    claims: tl.tuple,
) -> None:
    """Fan-out -1. A program owns COPIED output slots, of whichever rows, so a hub is spread over many."""
    indptr, indices = graph
    rows, rowptr, num_rows, first_target = frontier
    slot = tl.load(rowptr) + own_items(COPIED)
    live = slot < tl.load(rowptr + num_rows)
    if anywhere(live):
        position = row_of(rowptr, num_rows, slot)
        start, span, _ = _range(indptr, ranges, position, tl.load(rows + position))
        offset = slot - tl.load(rowptr + position)
        if exclusion is not None:
            offset = past_holes(holes_in(exclusion, _batch_of(askers, position, live), start, span), offset)
        arm = tl.where(offset < span, start + offset, -1)
        _emit(drawn, indices, claims, slot, live, arm, first_target + position, 1.0, 1.0)


def programs_for(
    k: int, num_rows: int, num_slots: int, batches: int, excluded: Tensor | None
) -> tuple[int, int, dict[str, int]]:
    """The programs of each batch's hop, the rows that each owns, and the launch options."""
    if k == ALL:
        return triton.cdiv(num_slots, COPIED.value), 0, {"TAKES_ALL": True}
    rows_each = max(min(WARP.value // k, triton.cdiv(num_rows * batches, SCHEDULERS)), 1)
    budget = registers(96 if excluded is None else 168)
    return triton.cdiv(num_rows, rows_each), rows_each, {"TAKES_ALL": False, "num_warps": 1, **budget}


@kernel()
def draw_kernel(
    indptr: tl.tensor,
    indices: tl.tensor,
    rows: tl.tensor,
    starts: tl.tensor,
    stops: tl.tensor,
    excluded: tl.tensor,
    num_excluded: tl.int64,
    num_arms: tl.int64,
    rowptr: tl.tensor,
    stream: tl.tensor,
    arms: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    probs: tl.tensor,
    scales: tl.tensor,
    log_weights: tl.tensor,
    summaries: tl.tensor,
    stamps: tl.tensor,
    generation: tl.tensor,
    running_sums: tl.tensor,
    tickets: tl.tensor,
    streams: tl.tensor,
    positions: tl.tensor,
    batches: tl.tensor,
    num_rows: tl.int64,
    first_target: tl.int64,
    depth: tl.int32,
    k: tl.int32,
    rows_each: tl.int32,
    gamma: tl.float64,
    TAKES_ALL: tl.constexpr,
) -> None:
    """One hop on its own. `log_weights` to `running_sums` are None when every row is fresh."""
    graph, frontier = (indptr, indices), (rows, rowptr, num_rows, first_target)
    drawn = arms, sources, targets, probs, scales
    ranges = None if stops is None else (starts, stops)
    exclusion = None if excluded is None else (excluded, num_excluded, num_arms)
    askers = None if streams is None else (streams, positions, batches, depth)
    if TAKES_ALL:
        take_all(graph, frontier, ranges, exclusion, askers, drawn, None)
    else:
        policy = None if log_weights is None else (log_weights, summaries, stamps, generation, running_sums, gamma)
        key = hop_key(tl.load(stream), depth)
        draw_rows(graph, policy, tickets, frontier, ranges, exclusion, askers, drawn, None, key, k, rows_each)


def exclusion_arguments(excluded: Tensor | None, indices: Tensor) -> tuple[Tensor | None, int, int]:
    return excluded, 0 if excluded is None else excluded.shape[0], indices.shape[0]


def choice_arguments(weights: Weights | None, tickets: Tensor | None, k: int) -> tuple[Tensor | None, ...]:
    """What decides between a row's arms: the fields of `weights`, and then `tickets`."""
    unweighted = (None,) * len(Weights._fields)
    if k == ALL:
        return *unweighted, None
    return (*unweighted, tickets) if weights is None else (*weights, None)


def draw(indptr: Tensor, indices: Tensor, weights: Weights | None, gamma: float, hop: Hop, stream: Tensor) -> Drawn:
    dtypes = torch.int64, torch.int64, torch.int64, torch.float32, torch.float32
    drawn = Drawn(*(indptr.new_empty(hop.num_edges, dtype=dtype) for dtype in dtypes))
    if hop.num_edges:
        k = ALL if hop.fanout == -1 else min(hop.fanout, ALL)
        programs, rows_each, options = programs_for(k, len(hop.rows), hop.num_edges, 1, hop.excluded)
        eligible = *(hop.ranges or (None, None)), *exclusion_arguments(hop.excluded, indices)
        choice = *choice_arguments(weights, hop.tickets, k), *(hop.askers or (None, None, None))
        args = indptr, indices, hop.rows, *eligible, hop.rowptr, stream, *drawn, *choice, len(hop.rows)
        launch(draw_kernel, (programs,), *args, hop.first_target, hop.depth, k, rows_each, float(gamma), **options)
    return drawn
