"""Weighted gather-and-sum and its gradients. A thread owns a range of the rows that it writes."""

import numpy as np
import torch
from torch import Tensor

from thanos_gnn.kernels.numba_ops.lanes import prefetch
from thanos_gnn.kernels.numba_ops.launch import Array, Kernel, inner, launch, share, summing

_AHEAD = 16


@inner
def _fetch_ahead(x: Array, sources: Array, edge: int) -> None:
    """A row need not begin a cache line, so it may reach into one more."""
    width = x.shape[1] * x.shape[2]
    for f in range(0, min(width + 15, 128), 16):
        prefetch(x, sources[min(edge + _AHEAD, len(sources) - 1)] * width + f)


@inner
def _add_scaled(out: Array, values: Array, weights: Array) -> None:
    for head in range(out.shape[0]):
        total, value, weight = out[head], values[head], weights[head]
        for f in range(len(total)):
            total[f] += weight * value[f]


@inner
def _add_four(out: Array, x: Array, sources: Array, weights: Array) -> None:
    """The sums are read and written once for all four."""
    for head in range(out.shape[0]):
        a, b, c, d = x[sources[0], head], x[sources[1], head], x[sources[2], head], x[sources[3], head]
        of_a, of_b, of_c, of_d = weights[0, head], weights[1, head], weights[2, head], weights[3, head]
        total = out[head]
        for f in range(len(total)):
            total[f] += of_a * a[f] + of_b * b[f] + of_c * c[f] + of_d * d[f]


@summing
def _gather(part: int, parts: int, x: Array, rowptr: Array, sources: Array, weight: Array, out: Array) -> None:
    first, last = share(part, parts, len(out))
    for row in range(first, last):
        out[row] = 0
        for start in range(rowptr[row], rowptr[row + 1], 4):
            stop, real = min(start + 4, rowptr[row + 1]), 0
            for edge in range(start, stop):
                _fetch_ahead(x, sources, edge)
                real += sources[edge] >= 0
            if real == 4:
                _add_four(out[row], x, sources[start:stop], weight[start:stop])
                continue
            for edge in range(start, stop):
                if sources[edge] >= 0:
                    _add_scaled(out[row], x[sources[edge]], weight[edge])


@summing
def _scatter(part: int, parts: int, grad: Array, rowptr: Array, sources: Array, weight: Array, out: Array) -> None:
    """Every thread walks all edges and keeps those of its own sources, so each sum has one order."""
    first, last = share(part, parts, len(out))
    out[first:last] = 0
    for row in range(len(grad)):
        for edge in range(rowptr[row], rowptr[row + 1]):
            if first <= sources[edge] < last:
                _add_scaled(out[sources[edge]], grad[row], weight[edge])


@summing
def _dots(part: int, parts: int, grad: Array, rowptr: Array, sources: Array, x: Array, out: Array) -> None:
    first, last = share(part, parts, len(grad))
    for row in range(first, last):
        for edge in range(rowptr[row], rowptr[row + 1]):
            _fetch_ahead(x, sources, edge)
            for head in range(x.shape[1]):
                dot = np.float32(0)
                if sources[edge] >= 0:
                    left, right = grad[row, head], x[sources[edge], head]
                    for f in range(len(left)):
                        dot += left[f] * right[f]
                out[edge, head] = dot


def _run(
    kernel: Kernel, shape: tuple[int, ...], values: Tensor, rowptr: Tensor, sources: Tensor, other: Tensor
) -> Tensor:
    out = torch.empty(shape, dtype=torch.float32, device="cpu")
    arrays = (tensor.detach().numpy() for tensor in (values, rowptr, sources, other, out))
    launch(kernel, sources.shape[0] * values.shape[1] * values.shape[2] // 2, *arrays)
    return out


def aggregate(x: Tensor, rowptr: Tensor, sources: Tensor, weight: Tensor) -> Tensor:
    return _run(_gather, (rowptr.shape[0] - 1, *x.shape[1:]), x, rowptr, sources, weight)


def aggregate_grad_x(grad: Tensor, rowptr: Tensor, sources: Tensor, weight: Tensor, num_sources: int) -> Tensor:
    return _run(_scatter, (num_sources, *grad.shape[1:]), grad, rowptr, sources, weight)


def aggregate_grad_weight(grad: Tensor, rowptr: Tensor, sources: Tensor, x: Tensor) -> Tensor:
    return _run(_dots, (sources.shape[0], x.shape[1]), grad, rowptr, sources, x)
