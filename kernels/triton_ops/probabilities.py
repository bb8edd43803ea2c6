"""Exp3.M capping (Algorithm 5, lines 4 to 10) for every arm of every row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.launch import cdiv, kernel, launch
from thanos_gnn.kernels.triton_ops.rows import INF, anywhere, extent, fast_exp, load_flat, program_items, store_flat

LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
"""Stands in for -inf, so that weights of 0 tie and their difference is not NaN."""

THREADS = tl.constexpr(8)
"""Threads a row."""


@triton.jit
def _heaviest(rows: tl.tensor, degree: tl.tensor, top: tl.tensor, gap: tl.tensor, SPAN: tl.constexpr) -> tl.tensor:
    """Each row's largest log-weight, or its largest below top + gap."""
    best = tl.full(rows.shape, LOWEST, tl.float32)
    longest = tl.max(degree)
    at = 0
    while at < longest:
        arm = at + tl.arange(0, SPAN)[:, None]
        log_w = load_flat(rows + arm, arm < degree, -INF)
        if gap is not None:
            log_w = tl.where(log_w - top < gap, log_w, -INF)  # top + gap would round to a large top
        best = tl.maximum(best, tl.max(log_w, 0))
        at += SPAN
    return best


@triton.jit
def _total(rows: tl.tensor, degree: tl.tensor, top: tl.tensor, SPAN: tl.constexpr) -> tl.tensor:
    """Each row's sum of exp(log-weight - top) over the arms up to `top`."""
    total = tl.full(rows.shape, 0, tl.float64)
    longest = tl.max(degree)
    at = 0
    while at < longest:
        arm = at + tl.arange(0, SPAN)[:, None]
        log_w = tl.maximum(load_flat(rows + arm, arm < degree, INF), LOWEST)
        total += tl.sum(tl.where(log_w <= top, fast_exp(log_w - top), 0.0), 0).to(tl.float64)
        at += SPAN
    return total.to(tl.float32)


@triton.jit
def _count_above(rows: tl.tensor, degree: tl.tensor, level: tl.tensor, SPAN: tl.constexpr) -> tl.tensor:
    count = tl.full(rows.shape, 0, tl.int32)
    longest = tl.max(degree)
    at = 0
    while at < longest:
        arm = at + tl.arange(0, SPAN)[:, None]
        count += tl.sum((load_flat(rows + arm, arm < degree, -INF) > level).to(tl.int32), 0)
        at += SPAN
    return count


@triton.jit
def _cap_rows(
    out: tl.tensor, rows: tl.tensor, degree: tl.tensor, k: tl.tensor, gamma: tl.tensor, SPAN: tl.constexpr
) -> None:
    """Any rows. A row's state is `top`, its largest uncapped log-weight.

    Each round caps every arm whose probability has reached 1. That only raises the others, so it ends where
    capping them one at a time does.
    """
    possible = degree
    if gamma == 0:
        possible = _count_above(rows, degree, -INF, SPAN)
    contested = possible > k

    floor = (k * gamma).to(tl.float32) / degree
    left = tl.full(degree.shape, 0, tl.float32) + (k * (1 - gamma)).to(tl.float32)
    top = _heaviest(rows, degree, None, None, SPAN)
    total = _total(rows, degree, top, SPAN)
    capping = contested & (left >= (1 - floor) * total)
    while anywhere(capping):
        arms = tl.where(capping, degree, 0)
        lower = _heaviest(rows, arms, top, tl.minimum(tl.log((1 - floor) * total / left), 0.0), SPAN)
        capped = _count_above(rows, arms, lower, SPAN)
        # Only rounding can bring k arms to 1, and capping them all would leave nothing for the others.
        capping &= (capped < k) & (lower < top)
        top = tl.where(capping, lower, top)
        total = tl.where(capping, _total(rows, arms, top, SPAN), total)
        left = tl.where(capping, (k * (1 - gamma) - capped).to(tl.float32) + capped * floor, left)
        capping &= left >= (1 - floor) * total

    unit = tl.maximum(left, 0.0) / total
    explored = tl.where(gamma > 0, 1.0, 0.0)
    longest = tl.max(degree)
    at = 0
    while at < longest:
        arm = at + tl.arange(0, SPAN)[:, None]
        log_w = load_flat(rows + arm, arm < degree, 0.0)
        shared = tl.minimum(unit * fast_exp(tl.maximum(log_w, LOWEST) - top) + floor, 1.0)
        certain = tl.where(log_w > -INF, 1.0, explored)
        store_flat(out + arm, tl.where(contested & (log_w <= top), shared, certain), arm < degree)
        at += SPAN


@triton.jit
def _tile(degree: tl.tensor, at: tl.tensor, SPAN: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """SPAN arms of each row from `at`, as each thread's first and its constant steps from there, and which exist."""
    first, step = at + tl.arange(0, THREADS)[:, None], tl.arange(0, SPAN // THREADS)[:, None, None] * THREADS
    return first, step, step < degree - first


@kernel()
def probabilities_kernel(
    probs: tl.tensor,
    log_weights: tl.tensor,
    indptr: tl.tensor,
    num_rows: tl.int64,
    k: tl.int32,
    gamma: tl.float64,
    ROWS: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """A program owns ROWS rows of `probs` [E], and reads SPAN arms of each at a time.

    Where no arm reaches the cap it takes two passes, in which no thread needs another: one for its own maximum
    and sum together, and one to write. Other programs start again in `_cap_rows`.
    """
    row = program_items(ROWS)
    start, degree = extent(indptr, row, row < num_rows)
    rows, gamma = log_weights + start, tl.full([], gamma, tl.float64)
    tops, totals = tl.full([THREADS, ROWS], LOWEST, tl.float32), tl.full([THREADS, ROWS], 0, tl.float64)
    longest = tl.max(degree)
    at = 0
    while at < longest:
        first, step, live = _tile(degree, at, SPAN)
        log_w = load_flat(rows + first + step, live, -INF)
        best = tl.maximum(tops, tl.max(log_w, 0))
        totals = totals * fast_exp(tops - best) + tl.sum(fast_exp(log_w - best), 0)
        tops = best
        at += SPAN
    top = tl.max(tops, 0)
    total = tl.sum(totals.to(tl.float32) * fast_exp(tops - top), 0)

    contested = degree > k
    floor = tl.where(contested, (k * gamma).to(tl.float32) / degree, 1.0)
    left = (k * (1 - gamma)).to(tl.float32)
    if anywhere(contested & ((left >= (1 - floor) * total) | (top == LOWEST))) | (gamma == 0):
        _cap_rows(probs + start, rows, degree, k, gamma, SPAN)
    else:
        unit = tl.where(contested, left / total, 0.0)
        at = 0
        while at < longest:
            first, step, live = _tile(degree, at, SPAN)
            shares = fast_exp(load_flat(rows + first + step, live, -INF) - top)
            store_flat(probs + start + first + step, tl.minimum(unit * shares + floor, 1.0), live)
            at += SPAN


def exp3m_probabilities(log_weights: Tensor, indptr: Tensor, k: int, gamma: float) -> Tensor:
    probs = torch.empty_like(log_weights)
    num_rows = len(indptr) - 1
    rows, span = 4, 64
    args = probs, log_weights, indptr, num_rows, min(k, 2**31 - 1), float(gamma)
    launch(probabilities_kernel, (cdiv(num_rows, rows),), *args, ROWS=rows, SPAN=span, num_warps=1)
    return probs
