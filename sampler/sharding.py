"""The order of a loader's seeds in each epoch, and each rank's share of them."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DistributedSampler

from thanos_gnn.kernels.rng import fold
from thanos_gnn.sampler.checksums import crc32


class Membership:
    """A process group, for an object that may be copied. A deep copy stays in it. A pickled one cannot."""

    def __init__(self, group: dist.ProcessGroup | None = None) -> None:
        self.group, self.rank = group, 0 if group is None else dist.get_rank(group)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Membership":
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Membership, ()


class Shard:
    """Every `ranks`-th of `size` positions. Ranks with one `seed` shuffle alike, so their shares are disjoint.

    With `even`, the last positions of an epoch are dropped so that all shares are equally long.
    """

    def __init__(self, size: int, shuffle: bool, seed: int, rank: int = 0, ranks: int = 1, even: bool = False) -> None:
        self.size, self.shuffle, self.seed, self.epoch = size, shuffle, seed, 0
        self._positions = range(rank, size - size % ranks if even else size, ranks)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[int]:
        return iter(self.next_order().tolist() if self.shuffle else self._positions)

    def next_order(self) -> Tensor:
        """One pass over this rank's positions, on the CPU."""
        if self.shuffle:
            generator = torch.Generator().manual_seed(fold(self.seed, self.epoch))
            self.epoch += 1
            order = torch.randperm(self.size, generator=generator, device="cpu")
        else:
            order = torch.arange(self.size, device="cpu")
        return order[self._positions.start : self._positions.stop : self._positions.step]


class RankShard(Shard, DistributedSampler):
    """One rank's share. As a `DistributedSampler`, it is not shared out again by a trainer such as Lightning's."""

    def __init__(self, inputs: Tensor, shuffle: bool, seed: int, group: dist.ProcessGroup, even: bool) -> None:
        """All ranks hold the same `inputs`, or else those were split already and are all kept."""
        self.rank, self.num_replicas = group.rank(), group.size()
        checksums, seeds = zip(*from_all((crc32([inputs]), seed), group), strict=True)
        if len(set(checksums)) > 1:
            super().__init__(len(inputs), shuffle, fold(seed, self.rank))
        else:
            super().__init__(len(inputs), shuffle, seeds[0], self.rank, self.num_replicas, even)


def from_all(value: Any, group: dist.ProcessGroup) -> list[Any]:
    """Every rank's `value`, in rank order."""
    values = [None] * group.size()
    dist.all_gather_object(values, value, group)
    return values
