"""From plain Python rows to the tensors that a back end takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from thanos_gnn.kernels.backend import Backend
from thanos_gnn.kernels.check.compare import Array, array
from thanos_gnn.kernels.types import BLOCK, Hop, Weights

Rows = Sequence[ArrayLike]


class Policy(NamedTuple):
    """A graph and its policy, as `draw` and `update_policy` take them."""

    indptr: Tensor
    indices: Tensor
    weights: Weights

    def rows(self) -> list[Array]:
        """A copy of each row's log-weights."""
        return split(self.weights.log_weights, self.indptr)

    def fresh(self) -> Array:
        return array(self.weights.stamps != self.weights.generation)


@dataclass
class Inputs:
    """For one back end and device."""

    ops: Backend
    device: torch.device

    def tensor(self, values: ArrayLike, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=dtype, device=self.device)

    def pack(self, rows: Rows, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
        """The rows end to end, and their offsets."""
        return self.tensor(join(rows), dtype), self.tensor(np.cumsum([0, *map(np.size, rows)]), torch.int64)

    def policy(self, rows: Rows, fresh: Sequence[int] = (), dtype: torch.dtype = torch.int64) -> Policy:
        """A policy with these log-weights. A `fresh` row keeps them as stale values, under NaN summaries."""
        log_weights, indptr = self.pack(rows)
        learned = ~np.isin(np.arange(len(rows)), fresh)
        table = np.full((len(log_weights) // BLOCK + len(rows) + 1, 3), np.nan)
        at, values = summaries_of(log_weights, indptr, learned)
        table[at] = values
        summaries = self.tensor(table[:, :2])
        running_sums = self.tensor(table[:, 2] if self.ops.KEEPS_RUNNING_SUMS else [], torch.float64)
        stamps, generation = self.tensor(np.where(learned, 2, 1), torch.int64), self.tensor([2], torch.int64)
        indices = self.tensor(np.arange(len(log_weights)) * 7 % max(len(rows), 1), dtype)
        return Policy(indptr, indices, Weights(log_weights, summaries, stamps, generation, running_sums))

    def tickets(self, policy: Policy) -> Tensor:
        """Neighbouring rows have many in common, and some lie just below the limit of 2³¹."""
        rows = [(np.arange(degree) * 3 + row) % 2**31 for row, degree in enumerate(policy.indptr.diff().tolist(), -9)]
        return self.tensor(join(rows), policy.indices.dtype)

    def hop(self, nodes: ArrayLike, sizes: ArrayLike, k: int, depth: int = 0, first_target: int = 0) -> Hop:
        """A hop that gives each of `nodes` its number of output slots in `sizes`."""
        rowptr = np.cumsum([0, *np.asarray(sizes)])
        rows = self.tensor(nodes, torch.int64)
        return Hop(rows, self.tensor(rowptr, torch.int64), int(rowptr[-1]), k, depth, first_target)


def summaries_of(log_weights: Tensor, indptr: Tensor, learned: Array) -> tuple[list[int], Array]:
    """Where the summaries of the `learned` rows lie, and each one's two values and running sum."""
    log_w, starts = array(log_weights).astype(np.float64), indptr.tolist()
    at, values = [], []
    for row in np.flatnonzero(learned):
        top, passed = log_w[starts[row] : starts[row + 1]].max(initial=-np.inf), 0.0
        for number, start in enumerate(range(starts[row], starts[row + 1], BLOCK)):
            block = log_w[start : min(start + BLOCK, starts[row + 1])]
            at.append(starts[row] // BLOCK + row + number)
            values.append((block.max(), np.exp(block - block.max()).sum(), passed if number else top))
            passed += np.exp(block - top).sum()
    return at, np.reshape(values, (-1, 3))


def join(rows: Rows) -> Array:
    return np.concatenate([np.zeros(0), *rows])


def split(values: Tensor, indptr: Tensor) -> list[Array]:
    flat = array(values).copy()
    return [flat[start:end] for start, end in pairwise(indptr.tolist())]
