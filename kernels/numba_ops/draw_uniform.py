"""The uniform draw."""

import numpy as np

from thanos_gnn.kernels.numba_ops.hop import (
    Rows,
    Slots,
    Span,
    fetch_sources,
    keys_of,
    open_slots,
    prefetch_offsets,
    skip_excluded,
    take_all,
)
from thanos_gnn.kernels.numba_ops.launch import Array, fill, inner, share, threaded
from thanos_gnn.kernels.numba_ops.rng import fold, hop_key, uniform

_ROWS = 256
"""Rows whose arms are drawn before their sources are read."""
_FEW = 64
"""The most picks that are compared with each other one by one."""


@inner
def _pick_few(span: Span, key: np.uint64, arms: Array, at: int) -> None:
    """`reference.draw_uniform`."""
    for i in range(span.k):
        last = span.degree - span.k + i
        arm = span.start + int(uniform(key, i) * (last + 1))
        taken = False
        for slot in range(np.uint64(at), np.uint64(at + i)):
            taken |= arms[slot] == arm
        arms[np.uint64(at + i)] = span.start + last if taken else arm


@inner
def _pick_many(span: Span, key: np.uint64, out: Slots, at: int) -> None:
    """`_pick_few` in linear time. The picks so far are chained by their remainder, in slots that are filled later."""
    arms, heads, links = out.arms, out.sources, out.targets
    target = links[at]
    fill(heads, at, at + span.k, -1)
    for i in range(span.k):
        last = span.degree - span.k + i
        arm = span.start + int(uniform(key, i) * (last + 1))
        link = heads[at + arm % span.k]
        while link >= 0 and arms[link] != arm:
            link = links[link]
        arms[at + i] = arm = span.start + last if link >= 0 else arm
        links[at + i], heads[at + arm % span.k] = heads[at + arm % span.k], at + i
    fill(links, at, at + span.k, target)


@inner
def pick_uniformly(span: Span, key: np.uint64, excluded: Array, out: Slots, at: int) -> None:
    if span.k == span.degree:
        take_all(span, out.arms, at)
    elif span.k <= _FEW:
        _pick_few(span, key, out.arms, at)
    else:
        _pick_many(span, key, out, at)
    skip_excluded(excluded, span, out.arms, at)


@threaded
def draw_uniform(part: int, parts: int, inputs: tuple[Array, Array], state: int, hop: Rows, out: Slots) -> None:
    indptr, indices = inputs
    begin, end = share(part, parts, len(hop.rows))
    key = hop_key(state, hop.depth)
    for first in range(begin, end, _ROWS):
        last = min(first + _ROWS, end)
        prefetch_offsets(indptr, hop, first, last)
        for row in range(first, last):
            span, row_key = open_slots(indptr, hop, row, out), fold(*keys_of(hop, key, row))
            pick_uniformly(span, row_key, hop.excluded, out, hop.rowptr[row])
        fetch_sources(indices, out, hop.rowptr[first], hop.rowptr[last])
