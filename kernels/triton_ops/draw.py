"""The fused draw: capping and rounding in one launch, which writes only k results a row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.backend import BLOCK, Drawn, Hop, Weights
from thanos_gnn.kernels.triton_ops.capping import cap
from thanos_gnn.kernels.triton_ops.launch import all_registers, flat_tile, kernel, launch, row_tile
from thanos_gnn.kernels.triton_ops.rng import row_key, uniform
from thanos_gnn.kernels.triton_ops.rows import anywhere, extent, own_items, row_of
from thanos_gnn.kernels.triton_ops.strata import propose
from thanos_gnn.kernels.triton_ops.summaries import row_summaries


@triton.jit
def _emit(
    drawn: tl.tuple,
    indices: tl.tensor,
    slot: tl.tensor,
    live: tl.tensor,
    arm: tl.tensor,
    target: tl.tensor,
    prob: tl.tensor,
    scale: tl.tensor,
) -> None:
    """Write the `live` slots; an arm of -1 makes one padding."""
    arms, sources, targets, probs, scales = drawn
    real = live & (arm >= 0)
    tl.store(arms + slot, arm, live)
    tl.store(sources + slot, tl.load(indices + arm, real, -1).to(tl.int64), live)
    tl.store(targets + slot, tl.where(real, target, -1), live)
    tl.store(probs + slot, tl.where(real, prob, 1.0), live)
    tl.store(scales + slot, tl.where(real, scale, 0.0), live)


@triton.jit
def _first_is_taken(
    picks: tl.tensor, start: tl.tensor, at: tl.tensor, first: tl.tensor, second: tl.tensor, live: tl.tensor
) -> tl.tensor:
    """Which slots from `at` on fall back on their second choice, because an earlier slot has their first."""
    lane = tl.arange(0, first.shape[0])
    hits = tl.full(first.shape, 0, tl.int32)
    if at > 0:
        tl.debug_barrier()  # other threads wrote the earlier slots
        drawing = tl.max(live.to(tl.int32), 0) > 0
        done = tl.where(anywhere(drawing), 0, at)
        while done < at:
            earlier = (tl.load(picks + done + lane[:, None], drawing, 0) - start).to(tl.int32)
            hits += tl.sum((earlier[:, None, :] == first).to(tl.int32), 0)
            done += first.shape[0]

    # Slot i is right after i rounds at the latest, and nearly always after one.
    before = lane[:, None, None] < lane[None, :, None]
    taken = live & (hits > 0)
    changed = tl.full([], 1, tl.int1)
    while changed:
        pick = tl.where(live, tl.where(taken, second, first), -1)
        clashes = tl.sum((before & (pick[:, None, :] == first)).to(tl.int32), 0)
        now = live & (hits + clashes > 0)
        changed = anywhere(now != taken)
        taken = now
    return taken


@kernel()
def draw_kernel(
    indptr: tl.tensor,
    indices: tl.tensor,
    rows: tl.tensor,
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
    remains: tl.tensor,
    num_rows: tl.int64,
    first_target: tl.int64,
    depth: tl.int32,
    k: tl.int32,
    gamma: tl.float64,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """A program owns the output slots of ROWS rows, and takes SLOTS slots or SPAN summaries at a time.

    Floyd's algorithm and the strata have one form: a slot takes its first choice unless an earlier slot has
    it, and otherwise its second. `log_weights` to `remains` are None when every row is fresh.
    """
    position = own_items(ROWS)
    node = tl.load(rows + position, position < num_rows, -1)
    first_slot, slots = extent(rowptr, position, position < num_rows)
    start, degree = extent(indptr, node, node >= 0)
    key = row_key(stream, depth, position)
    picks = arms + first_slot
    contested = degree > k
    size = tl.maximum(degree, k).to(tl.float64)
    even_prob, scale = (k / size).to(tl.float32), (size / k).to(tl.float32)
    if log_weights is not None:
        learned = contested & (tl.load(stamps + node, contested, 0) == tl.load(generation))
        learned_degree = tl.where(learned, degree, 0)
        own_summaries = row_summaries(summaries, start, node)
        row = start, log_weights + start, own_summaries, picks, remains + 2 * first_slot
        law = cap(row, learned_degree, k, tl.full([], gamma, tl.float64), SPAN, SLOTS)
        capped = law[0]

    longest = tl.max(slots)
    at = 0
    while at < longest:
        slot = at + tl.arange(0, SLOTS)[:, None]
        drawing = contested & (slot < k)
        second = degree - k + slot
        first = tl.where(contested, (uniform(key, slot) * (second + 1)).to(tl.int32), slot)
        first_prob = tl.broadcast_to(even_prob[None, :], [SLOTS, ROWS])
        second_prob = first_prob
        if log_weights is not None:
            certain = slot < capped
            drawing &= ~certain
            first = tl.where(certain, (tl.load(picks + slot, certain, 0) - start).to(tl.int32), first)
            first_prob = tl.where(certain, 1.0, first_prob)
            searching = learned & drawing
            if anywhere(searching):
                choices = propose(row, learned_degree, law, key, slot - capped, searching, SPAN)
                first = tl.where(searching, choices[0], first)
                first_prob = tl.where(searching, choices[1], first_prob)
                second = tl.where(searching, choices[2], second)
                second_prob = tl.where(searching, choices[3], second_prob)
        taken = _first_is_taken(picks, start, at, first, second, drawing)
        arm = tl.where(slot < tl.minimum(degree, k), start + tl.where(taken, second, first), -1)
        prob = tl.minimum(tl.where(taken, second_prob, first_prob), 1.0)
        drawn = arms, sources, targets, probs, scales
        _emit(drawn, indices, first_slot + slot, slot < slots, arm, first_target + position, prob, scale)
        at += SLOTS


@kernel()
def take_all_kernel(
    indptr: tl.tensor,
    indices: tl.tensor,
    rows: tl.tensor,
    rowptr: tl.tensor,
    arms: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    probs: tl.tensor,
    scales: tl.tensor,
    num_rows: tl.int64,
    first_target: tl.int64,
    num_slots: tl.int64,
    SIZE: tl.constexpr,
) -> None:
    """Fan-out -1. A program owns SIZE output slots, of whichever rows, so a hub is spread over many."""
    slot = own_items(SIZE)
    position = row_of(rowptr, num_rows, slot)
    node = tl.load(rows + position)
    start, degree = extent(indptr, node, node >= 0)
    offset = slot - tl.load(rowptr + position)
    arm = tl.where(offset < degree, start + offset, -1)
    drawn = arms, sources, targets, probs, scales
    _emit(drawn, indices, slot, slot < num_slots, arm, first_target + position, 1.0, 1.0)


def draw(indptr: Tensor, indices: Tensor, weights: Weights | None, gamma: float, hop: Hop, stream: Tensor) -> Drawn:
    num_rows, num_slots = len(hop.rows), hop.num_edges
    dtypes = torch.int64, torch.int64, torch.int64, torch.float32, torch.float32
    drawn = Drawn(*(indptr.new_empty(num_slots, dtype=dtype) for dtype in dtypes))
    if num_slots == 0:
        return drawn
    inputs = indptr, indices, hop.rows, hop.rowptr
    if hop.fanout == -1:
        size = flat_tile(256, num_slots)
        grid = (triton.cdiv(num_slots, size),)
        launch(take_all_kernel, grid, *inputs, *drawn, num_rows, hop.first_target, num_slots, SIZE=size)
        return drawn

    k = min(hop.fanout, 2**31 - 1)
    # Small fan-outs make small hops, which need many programs and wait for their longest row.
    rows, slots, span = (2, 4, 64) if k <= 4 else (4, 8, 32)
    slots = min(flat_tile(slots, k), 64)
    rows, span = row_tile(rows, span, num_rows, len(indices) // BLOCK, max(slots, slots * slots // BLOCK))
    policy = (None,) * 5 if weights is None else (*weights, drawn.probs.new_empty(num_slots, 2))
    args = *inputs, stream, *drawn, *policy, num_rows, hop.first_target, hop.depth, k, float(gamma)
    grid = (triton.cdiv(num_rows, rows),)
    launch(draw_kernel, grid, *args, ROWS=rows, SLOTS=slots, SPAN=span, num_warps=1, **all_registers())
    return drawn
