"""Which of a loader's inputs make each batch of an epoch, and which batches are drawn together."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import BatchSampler

from thanos_gnn.kernels import checks
from thanos_gnn.sampler.sharding import Shard


class Group(NamedTuple):
    """Batches that are drawn at once."""

    index: Tensor  # type: ignore[assignment]
    """The positions of their inputs, end to end."""
    sizes: list[int]

    @classmethod
    def of(cls, batches: Iterable[Any]) -> "Group":
        """Each is copied before the next is asked for, as a caller may fill the same list again."""
        parts = [checks.integers("index", index).flatten().to(torch.int64, copy=True) for index in batches]
        index = torch.cat([part.to(parts[0].device) for part in parts]) if parts else torch.empty(0)
        return cls(index, [len(part) for part in parts])


def groups(batches: Iterable[Any], steps: int | None, lookahead: int) -> Iterator[Group]:
    """One epoch of a `batch_sampler`. Our own order is cut as a tensor, with no Python for each input."""
    if type(batches) is BatchSampler and isinstance(batches.sampler, Shard):
        size, steps = batches.batch_size, steps or len(batches)
        order = batches.sampler.next_order()[: len(batches) * size]
        for first in range(0, steps, lookahead):
            index, count = order[first * size :][: lookahead * size], min(lookahead, steps - first)
            yield Group(index.clone(), [min(max(len(index) - i * size, 0), size) for i in range(count)])
    else:
        waiting = padded(batches, steps)
        while (group := Group.of(islice(waiting, lookahead))).sizes:
            yield group


def padded(batches: Iterable[Any], steps: int | None) -> Iterator[Any]:
    """With empty ones up to `steps`, so that this rank has as many as any other."""
    return iter(batches) if steps is None else islice(chain(batches, repeat([])), steps)
