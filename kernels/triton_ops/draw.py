"""The fused draw: capping and rounding in one launch, which writes only k results a row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.backend import Drawn, Hop, Weights
from thanos_gnn.kernels.triton_ops.capping import cap
from thanos_gnn.kernels.triton_ops.clashes import FEW, falls_back, floyd, note_many, seen_before
from thanos_gnn.kernels.triton_ops.eligible import holes_in, past_holes
from thanos_gnn.kernels.triton_ops.launch import kernel, launch, registers
from thanos_gnn.kernels.triton_ops.numbering import claim
from thanos_gnn.kernels.triton_ops.rng import row_key
from thanos_gnn.kernels.triton_ops.rows import anywhere, extent, only_if, own_items, row_of, store_flat
from thanos_gnn.kernels.triton_ops.strata import propose
from thanos_gnn.kernels.triton_ops.summaries import BLOCK, row_summaries

ALL = 2**31 - 1
"""A fan-out that no row exceeds."""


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
def has_slots(frontier: tl.tuple, ROWS: tl.constexpr) -> tl.tensor:
    """Whether this program's rows have any.

    `note_choices` and `settle` each stand behind a test of their own. Without it the compiler shares their common
    terms, which then hold registers all through the search.
    """
    _, rowptr, num_rows, _ = frontier
    first = tl.program_id(0).to(tl.int64) * ROWS
    return tl.load(rowptr + first) < tl.load(rowptr + tl.minimum(first + ROWS, num_rows))


@triton.jit
def _key(stream: tl.tuple, position: tl.tensor) -> tl.tensor:
    """`stream` is where the call's random state is kept, and the hop's depth."""
    return row_key(tl.load(stream[0]) + tl.program_id(1), stream[1], position)


@triton.jit
def note_choices(
    indptr: tl.tensor,
    policy: tl.tuple,
    frontier: tl.tuple,
    ranges: tl.tuple,
    exclusion: tl.tuple,
    drawn: tl.tuple,
    stream: tl.tuple,
    fanout: tl.tensor,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Give each slot of the learned rows two choices with their probabilities. A capped arm needs no second.

    A program owns ROWS rows, as in `settle`. The choices wait in the slot's own outputs, so that searching and
    settling do not need registers at the same time. `policy` is `Weights` and gamma.
    """
    log_weights, summaries, stamps, generation, gamma = policy
    firsts, seconds, noted, first_probs, second_probs = drawn
    rows, rowptr, num_rows, _ = frontier
    position = own_items(ROWS)
    node = tl.load(rows + position, position < num_rows, -1)
    first_slot, slots = extent(rowptr, position, position < num_rows)
    k = fanout if ranges is None else tl.minimum(fanout, slots)
    start, degree, has_more = _range(indptr, ranges, position, node)
    holes = None if exclusion is None else holes_in(exclusion, start, degree)
    contested = (degree if holes is None else degree - holes[1]) > k
    degree = tl.where(contested & (tl.load(stamps + node, node >= 0, 0) == tl.load(generation)), degree, 0)
    # `settle` must not read the stamp again: an update on another stream may have changed it.
    tl.store(noted + first_slot, (degree > 0).to(tl.int64), slots > 0)
    if anywhere(degree > 0):
        row = log_weights + start, row_summaries(summaries, start, node), tl.where(has_more, degree // BLOCK, -1)
        if holes is not None:
            row = row[0], row[1], row[2], holes  # type: ignore[assignment]
        law = cap(row, degree, (firsts, first_probs, first_slot), k, tl.full([], gamma, tl.float64), SPAN)
        strata, first_slot = tl.where(degree > 0, k - law[0], 0), first_slot + law[0]
        stratum = tl.arange(0, SLOTS)[:, None] + 0 * strata
        while anywhere(stratum < strata):
            key, live = _key(stream, position), stratum < strata  # read anew, to spare registers
            first, first_prob, second, second_prob = propose(row, degree, law, key, stratum, live)
            slot = first_slot + stratum
            store_flat(firsts + slot, first, live)
            store_flat(first_probs + slot, first_prob, live)
            store_flat(seconds + slot, second, live)
            store_flat(second_probs + slot, second_prob, live)
            stratum += SLOTS
    tl.debug_barrier()  # other threads may read them back


@triton.jit
def settle(
    graph: tl.tuple,
    policy: tl.tuple,
    frontier: tl.tuple,
    ranges: tl.tuple,
    exclusion: tl.tuple,
    drawn: tl.tuple,
    claims: tl.tuple,
    stream: tl.tuple,
    fanout: tl.tensor,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    """A program owns the output slots of ROWS rows, and takes SLOTS slots of each at a time.

    `policy` is what `note_choices` was given, or None if every row is fresh.
    """
    indptr, indices = graph
    rows, rowptr, num_rows, first_target = frontier
    position = own_items(ROWS)
    first_slot, slots = extent(rowptr, position, position < num_rows)
    k = tl.minimum(fanout, slots)
    start, degree, _ = _range(indptr, ranges, position, tl.load(rows + position, position < num_rows, -1))
    if exclusion is not None:
        holes = holes_in(exclusion, start, degree)
        degree -= holes[1]
    key = _key(stream, position)
    contested = degree > k
    fresh = contested if policy is None else contested & (tl.load(drawn[2] + first_slot, slots > 0, 0) == 0)
    many = fresh & (k > FEW)
    if anywhere(many):
        scratch = drawn[0] + first_slot, drawn[1] + first_slot, drawn[2] + first_slot
        note_many(scratch, key, degree, tl.where(many, k, 0), SLOTS)
    size = tl.maximum(degree, k).to(tl.float64)
    even_prob, scale = (k / size).to(tl.float32), (size / k).to(tl.float32)
    longest = tl.max(slots)
    at = 0
    while at < longest:
        slot = at + tl.arange(0, SLOTS)[:, None]
        drawing = contested & (slot < k)
        first, second = floyd(key, degree, k, slot)
        first = tl.load(drawn[0] + first_slot + slot, many & drawing, tl.where(contested, first, slot)).to(tl.int32)
        if exclusion is not None:
            first, second = past_holes(holes, first), past_holes(holes, second)
        first_prob = tl.broadcast_to(even_prob[None, :], [SLOTS, ROWS])
        second_prob = first_prob
        if policy is not None:
            noted = drawing & ~fresh
            first = tl.load(drawn[0] + first_slot + slot, noted, first).to(tl.int32)
            second = tl.load(drawn[1] + first_slot + slot, noted, second).to(tl.int32)
            first_prob = tl.load(drawn[3] + first_slot + slot, noted, first_prob)
            second_prob = tl.load(drawn[4] + first_slot + slot, noted, second_prob)
        tl.debug_barrier()  # all threads that hold a slot read it before any writes, and others wrote the earlier ones
        # Only in Floyd's algorithm can a slot clash with any but the one before it.
        done = tl.where(anywhere(fresh & ~many & (k > at)), 0, tl.maximum(at - SLOTS, 0))
        hits = seen_before((drawn[0] + first_slot, start), first, done, at, contested & (k > at))
        taken = falls_back(hits, first, second, drawing)
        arm = tl.where(slot < tl.minimum(degree, k), start + tl.where(taken, second, first), -1)
        prob = tl.minimum(tl.where(taken, second_prob, first_prob), 1.0)
        _emit(drawn, indices, claims, first_slot + slot, slot < slots, arm, first_target + position, prob, scale)
        at += SLOTS


@triton.jit
def take_all(
    graph: tl.tuple,
    frontier: tl.tuple,
    ranges: tl.tuple,
    exclusion: tl.tuple,
    drawn: tl.tuple,
    claims: tl.tuple,
    SLOTS: tl.constexpr,
) -> None:
    """Fan-out -1. A program owns SLOTS output slots, of whichever rows, so a hub is spread over many."""
    indptr, indices = graph
    rows, rowptr, num_rows, first_target = frontier
    slot = tl.load(rowptr) + own_items(SLOTS)
    live = slot < tl.load(rowptr + num_rows)
    if anywhere(live):
        position = row_of(rowptr, num_rows, slot)
        start, span, _ = _range(indptr, ranges, position, tl.load(rows + position))
        offset = slot - tl.load(rowptr + position)
        if exclusion is not None:
            offset = past_holes(holes_in(exclusion, start, span), offset)
        arm = tl.where(offset < span, start + offset, -1)
        _emit(drawn, indices, claims, slot, live, arm, first_target + position, 1.0, 1.0)


def tiles(k: int, num_rows: int, num_slots: int, excluded: Tensor | None) -> tuple[int, dict[str, int]]:
    """The programs and launch options for a hop. ROWS is 0 where it takes every arm."""
    if k == ALL:
        slots = 256
        return triton.cdiv(num_slots, slots), {"ROWS": 0, "SLOTS": slots, "SPAN": 0}
    # One warp, with a thread for each slot and for each segment.
    rows, slots, span = 4, 8, 8
    budget = registers(96 if excluded is None else 168)
    return triton.cdiv(num_rows, rows), {"ROWS": rows, "SLOTS": slots, "SPAN": span, "num_warps": 1, **budget}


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
    num_rows: tl.int64,
    first_target: tl.int64,
    depth: tl.int32,
    k: tl.int32,
    gamma: tl.float64,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """One hop on its own. `log_weights` to `generation` are None when every row is fresh."""
    graph, frontier = (indptr, indices), (rows, rowptr, num_rows, first_target)
    drawn, state = (arms, sources, targets, probs, scales), (stream, depth)
    ranges = None if stops is None else (starts, stops)
    exclusion = None if excluded is None else (excluded, num_excluded, num_arms)
    if ROWS == 0:
        take_all(graph, frontier, ranges, exclusion, drawn, None, SLOTS)
    else:
        policy = None if log_weights is None else (log_weights, summaries, stamps, generation, gamma)
        if policy is not None and has_slots(frontier, ROWS):
            note_choices(indptr, policy, frontier, ranges, exclusion, drawn, state, k, ROWS, SLOTS, SPAN)
        if has_slots(frontier, ROWS):
            settle(graph, policy, frontier, ranges, exclusion, drawn, None, state, k, ROWS, SLOTS)


def exclusion_arguments(excluded: Tensor | None, indices: Tensor) -> tuple[Tensor | None, int, int]:
    return excluded, 0 if excluded is None else excluded.shape[0], indices.shape[0]


def policy_arguments(weights: Weights | None, k: int) -> tuple[Tensor | None, ...]:
    return (None,) * len(Weights._fields) if weights is None or k == ALL else weights


def draw(indptr: Tensor, indices: Tensor, weights: Weights | None, gamma: float, hop: Hop, stream: Tensor) -> Drawn:
    dtypes = torch.int64, torch.int64, torch.int64, torch.float32, torch.float32
    drawn = Drawn(*(indptr.new_empty(hop.num_edges, dtype=dtype) for dtype in dtypes))
    if hop.num_edges:
        k = ALL if hop.fanout == -1 else min(hop.fanout, ALL)
        programs, options = tiles(k, len(hop.rows), hop.num_edges, hop.excluded)
        eligible = *(hop.ranges or (None, None)), *exclusion_arguments(hop.excluded, indices)
        args = indptr, indices, hop.rows, *eligible, hop.rowptr, stream, *drawn, *policy_arguments(weights, k)
        launch(draw_kernel, (programs,), *args, len(hop.rows), hop.first_target, hop.depth, k, float(gamma), **options)
    return drawn
