"""A batch's nodes or edges by type: a counting sort."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.backend import Split
from thanos_gnn.kernels.numba_ops.eligible import passing
from thanos_gnn.kernels.numba_ops.launch import Array, allocating, fill, launch, share


@allocating
def _split(part: int, parts: int, ids: Array, starts: Array, sizes: Array, firsts: Array, out: tuple) -> None:
    order, shifted, ranks, counts = out
    types, places = len(starts) - 1, np.empty(len(starts), np.int64)
    begin, end = share(part, parts, len(sizes))
    for batch in range(begin, end):
        first = at = firsts[batch]
        fill(places, 0, types, 0)
        for hop in range(sizes.shape[1]):
            for i in range(at, at + sizes[batch, hop]):
                kind = passing(starts, 1, types, ids[i], 0) - 1
                ranks[i] = places[kind]
                places[kind] += 1
                counts[batch, kind, hop] += 1
            at += sizes[batch, hop]
        at = first
        for kind in range(types):
            places[kind], at = at, at + places[kind]
        for i in range(first, at):
            kind = passing(starts, 1, types, ids[i], 0) - 1
            order[places[kind] + ranks[i]], shifted[places[kind] + ranks[i]] = i - first, ids[i] - starts[kind]


def split_types(ids: Tensor, starts: Tensor, sizes: Sequence[Sequence[int]]) -> Split:
    hops, firsts = np.array(sizes, np.int64), np.array([0, *accumulate(map(sum, sizes))])
    counts = np.zeros((len(sizes), starts.shape[0] - 1, hops.shape[1]), np.int64)
    out = *(np.empty(ids.shape[0], np.int64) for _ in range(3)), counts
    launch(_split, 5 * ids.shape[0], ids.numpy(), starts.numpy(), hops, firsts, out)
    return Split(*map(torch.from_numpy, out))
