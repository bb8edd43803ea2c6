"""A batch's nodes or edges by type: a counting sort."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from numba import prange
from torch import Tensor

from thanos_gnn.kernels.backend import Split
from thanos_gnn.kernels.numba_ops.eligible import passing
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, launch, threaded


@allocating
def _split_batch(batch: int, all_ids: Array, starts: Array, sizes: Array, firsts: Array, out: tuple) -> None:
    at = slice(firsts[batch], firsts[batch + 1])
    ids, order, own, ranks, counts = all_ids[at], out[0][at], out[1][at], out[2][at], out[3][batch]
    kinds, seen, first = np.empty(len(ids), np.int32), np.zeros(len(counts), np.int64), 0
    for hop, size in enumerate(sizes):
        for i in range(first, first + size):
            kinds[i] = kind = passing(starts, 1, len(counts), ids[i], 0) - 1
            ranks[i] = seen[kind]
            seen[kind] += 1
            counts[kind, hop] += 1
        first += size
    first = 0
    for kind in range(len(seen)):
        seen[kind], first = first, first + seen[kind]
    for i, kind in enumerate(kinds):
        order[seen[kind] + ranks[i]], own[seen[kind] + ranks[i]] = i, ids[i] - starts[kind]


@threaded
def _split(parts: int, ids: Array, starts: Array, sizes: Array, firsts: Array, out: tuple) -> None:
    if parts == 1:
        for batch in range(len(sizes)):
            _split_batch(batch, ids, starts, sizes[batch], firsts, out)
    else:
        for batch in prange(len(sizes)):
            _split_batch(np.int64(batch), ids, starts, sizes[batch], firsts, out)


def split_types(ids: Tensor, starts: Tensor, sizes: Sequence[Sequence[int]]) -> Split:
    hops, firsts = np.array(sizes, np.int64), np.array([0, *accumulate(map(sum, sizes))])
    counts = np.zeros((len(sizes), starts.shape[0] - 1, hops.shape[1]), np.int64)
    out = *(np.empty(ids.shape[0], np.int64) for _ in range(3)), counts
    launch(_split, 5 * ids.shape[0], ids.numpy(), starts.numpy(), hops, firsts, out)
    return Split(*map(torch.from_numpy, out))
