"""Feature matrices, kept sparse where they are bags of words."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from thanos_gnn.kernels.aggregate import aggregate
from thanos_gnn.kernels.backend import Backend
from thanos_gnn.kernels.torch_ops.rows import offsets
from thanos_gnn.models.dropout import dropout
from thanos_gnn.sampler.rows import spans

_SPARSE_BELOW = 1 / 8
"""The share of values other than 0 up to which skipping the zeros beats a dense product."""


@dataclass(frozen=True)
class SparseRows:
    """A matrix that stands in for a tensor in slicing, `index_select`, `@` and `nn.Linear`, on the `aggregate` kernel.

    Selecting rows copies no values until they are used.
    """

    starts: Tensor
    counts: Tensor
    columns: Tensor
    values: Tensor
    width: int
    ops: Backend

    @classmethod
    def of(cls, x: Tensor, ops: Backend) -> Self:
        """From a dense or COO matrix."""
        coo = x.to_sparse().coalesce()
        rows, columns = coo.indices()
        counts = torch.bincount(rows, minlength=len(x))
        return cls(offsets(counts)[:-1], counts, columns.int(), coo.values(), x.shape[1], ops)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def device(self) -> torch.device:
        return self.values.device

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, starts=self.starts[rows], counts=self.counts[rows])

    def index_select(self, dim: int, rows: Tensor) -> Self:
        return replace(self, starts=self.starts.index_select(dim, rows), counts=self.counts.index_select(dim, rows))

    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        """The row offsets, columns and values of the selected rows."""
        at, rowptr = spans(self.starts, self.counts)
        return rowptr, self.columns.index_select(0, at), self.values.index_select(0, at)

    def dropout(self, rate: float) -> Self:
        rowptr, columns, values = self.entries()
        return replace(self, starts=rowptr[:-1], columns=columns, values=dropout(values, rate, True))

    def __matmul__(self, weight: Tensor) -> Tensor:
        rowptr, columns, values = self.entries()
        return aggregate(weight.unsqueeze(1), values.unsqueeze(1), rowptr, columns, self.ops).squeeze(1)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not torch.nn.functional.linear:
            return NotImplemented
        rows, weight, *rest = args
        return rows @ weight.T if not rest or rest[0] is None else rows @ weight.T + rest[0]


Rows = Tensor | SparseRows


def compact(x: Tensor, ops: Backend) -> Rows:
    """A dense or COO matrix in the form whose products are faster."""
    stored = torch.count_nonzero(x.coalesce().values() if x.is_sparse else x)
    return SparseRows.of(x, ops) if stored < _SPARSE_BELOW * x.numel() else x.to_dense()


def drop(rows: Rows, rate: float, training: bool) -> Rows:
    if isinstance(rows, Tensor):
        return dropout(rows, rate, training)
    return rows.dropout(rate) if training and rate else rows
