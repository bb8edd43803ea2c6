"""Splitting and copying a batch, and computing with its messages."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from thanos_gnn.kernels import reference
from thanos_gnn.kernels.check.compare import TINY, array, relative_error, require_equal
from thanos_gnn.kernels.check.inputs import Inputs, Rows
from thanos_gnn.kernels.types import Part


class BatchChecks(Inputs):
    def split_error(self, starts: Sequence[int], sizes: Sequence[Sequence[int]]) -> float:
        ids = [np.random.default_rng(0).integers(starts[-1], size=sum(hops)).tolist() for hops in sizes]
        found = self.ops.split_types(self.tensor([*chain(*ids)], torch.int64), self.tensor(starts, torch.int64), sizes)
        each = [reference.split_types(batch, starts, hops) for batch, hops in zip(ids, sizes, strict=True)]
        for name, values in found._asdict().items():
            expected = [batch[name] for batch in each]
            require_equal(f"{name}'s type", str(values.dtype), "torch.int64")
            require_equal(name, array(values), expected if name == "counts" else [*chain(*expected)])
        return 0.0

    def split_edges_error(self, sizes: Sequence[Sequence[int]]) -> float:
        """`sizes` has each batch's edges of each type."""
        random, parts = np.random.default_rng(0), []
        given: dict[str, list[int]] = {"edge_index": [], "order": [], "ranks": []}
        expected: dict[str, list[int]] = {"edge_index": [], "positions": [], "sources": []}
        for by_type in sizes:
            first, count, ranks = len(given["order"]), sum(by_type), random.integers(99, size=20).tolist()
            edges, order = random.integers(20, size=(2, count)).tolist(), random.permutation(count).tolist()
            sources: dict[int, int] = {}
            for kind, (start, stop) in enumerate(pairwise([0, *accumulate(by_type)])):
                parts.append(Part(first + start, first + stop, first, first + count, len(given["ranks"]), 7 * kind))
                edge_index, entries = reference.split_edges(edges, order[start:stop], ranks, 7 * kind)
                expected["edge_index"] += chain(*edge_index)
                sources |= entries
            expected["positions"] += [first + edge for edge in order]
            expected["sources"] += [sources[edge] for edge in range(count)]
            for name, values in zip(given, ([*chain(*edges)], order, ranks), strict=True):
                given[name] += values
        tensors = {name: self.tensor(values, torch.int64) for name, values in given.items()}
        found = self.ops.split_edges(tensors["edge_index"], tensors["order"], tensors["ranks"], parts)
        for name, tensor in found._asdict().items():
            require_equal(f"{name}'s type", str(tensor.dtype), "torch.int64")
            require_equal(name, array(tensor), expected[name])
        return 0.0

    def gather_error(self, values: Tensor, ids: ArrayLike) -> float:
        rows = self.ops.gather(values, self.tensor(ids, torch.int64), {})
        require_equal("the type", str(rows.dtype), str(values.dtype))
        require_equal("the rows", array(rows), array(values)[np.asarray(ids, np.int64)])
        return 0.0

    def copies_error(self, tensors: Sequence[Tensor]) -> float:
        expected, copies = [array(tensor).copy() for tensor in tensors], self.ops.copies(tensors, {})
        for tensor in tensors:
            tensor.add_(1)
        for copy, original in zip(copies, expected, strict=True):
            require_equal("the type", str(array(copy).dtype), str(original.dtype))
            require_equal("a copy", array(copy), original)
        return 0.0

    def reward_error(self, h: ArrayLike, sources: Rows, normalized: bool, weighted: bool = True) -> float:
        """A reward is a difference of squares, so its error is relative to the largest of the call."""
        features, (ids, rowptr) = self.tensor(h), self.pack(sources, torch.int64)
        weight = self.tensor(np.random.default_rng(0).uniform(0.5, 1.5, len(ids)))
        rewards = self.ops.thanos_reward(features, rowptr, ids, weight if weighted else None, normalized)
        messages = array((weight.double()[:, None] if weighted else 1) * features[ids].double())
        real, expected = array(ids >= 0), np.zeros(len(ids))
        for start, end in pairwise(rowptr.tolist()):
            if len(edges := start + np.flatnonzero(real[start:end])):
                expected[edges] = reference.thanos_reward(messages[edges], normalized)
        return relative_error(rewards, expected, expected.max(initial=TINY))

    def aggregate_error(self, operation: str, x: ArrayLike, sources: Rows, dtype: torch.dtype = torch.int64) -> float:
        """`aggregate` or one of its gradients, against float64 autograd and relative to the largest value."""
        random = np.random.default_rng(0)
        features, (ids, rowptr) = self.tensor(x), self.pack(sources, dtype)
        weight = self.tensor(random.normal(size=(len(ids), features.shape[1])))
        grad = self.tensor(random.normal(size=(len(sources), *features.shape[1:])))

        x64, weight64 = (values.cpu().double().requires_grad_() for values in (features, weight))
        real, targets = ids.cpu() >= 0, torch.repeat_interleave(rowptr.cpu().diff())
        messages = weight64[real, :, None] * x64[ids.cpu()[real]]
        out = x64.new_zeros(grad.shape).index_add(0, targets[real], messages)
        grad_x, grad_weight = torch.autograd.grad(out, (x64, weight64), grad.cpu().double())
        arguments, expected = {
            "aggregate": ((features, rowptr, ids, weight), out),
            "aggregate_grad_x": ((grad, rowptr, ids, weight, len(features)), grad_x),
            "aggregate_grad_weight": ((grad, rowptr, ids, features), grad_weight),
        }[operation]
        floor = abs(array(expected)).max(initial=TINY)
        return relative_error(getattr(self.ops, operation)(*arguments), array(expected), floor)

    def read_rows_error(
        self, values: ArrayLike, cached: Sequence[int], ids: Sequence[int], dtype: torch.dtype = torch.float32
    ) -> float:
        """The host's copies of the `cached` rows are wiped, so that these must come from the cache."""
        whole, chosen, wanted = self.tensor(values, dtype), *(self.tensor(each, torch.int64) for each in (cached, ids))
        places = self.tensor([-1] * len(whole) if len(cached) else [], torch.int32)
        places[chosen] = self.tensor(range(len(cached)), torch.int32)
        host = whole.index_fill(0, chosen, 0).cpu()
        host = host.pin_memory() if whole.is_cuda else host
        found = self.ops.read_rows(host, whole[chosen], places, wanted)
        require_equal("the rows", array(found.double()).tolist(), array(whole[wanted].double()).tolist())
        return 0.0
