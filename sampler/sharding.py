"""The order of a loader's seeds in each epoch, and each rank's share of them."""

import zlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from thanos_gnn.kernels.rng import fold


class Shard:
    """Every `ranks`-th of `size` positions. Ranks with one `seed` shuffle alike, so their shares are disjoint.

    With `even`, the last positions of an epoch are dropped so that all shares are equally long.
    """

    def __init__(self, size: int, shuffle: bool, seed: int, rank: int = 0, ranks: int = 1, even: bool = False) -> None:
        self.size, self.shuffle, self.seed, self.epoch = size, shuffle, seed, 0
        self._own = range(rank, size - size % ranks if even else size, ranks)

    @classmethod
    def agreed(cls, nodes: Tensor, shuffle: bool, seed: int, group: dist.ProcessGroup, even: bool) -> "Shard":
        """A share of `nodes` if all ranks hold the same ones. Otherwise they were split already, and are all kept."""
        checksums, seeds = zip(*from_all((zlib.crc32(nodes.cpu().numpy().tobytes()), seed), group), strict=True)
        if len(set(checksums)) > 1:
            return cls(len(nodes), shuffle, fold(seed, group.rank()))
        return cls(len(nodes), shuffle, seeds[0], group.rank(), group.size(), even)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self._own)

    def __iter__(self) -> Iterator[int]:
        return iter(self.next_order().tolist() if self.shuffle else self._own)

    def next_order(self) -> Tensor:
        """One pass over this rank's positions, on the CPU."""
        if self.shuffle:
            generator = torch.Generator().manual_seed(fold(self.seed, self.epoch))
            self.epoch += 1
            order = torch.randperm(self.size, generator=generator, device="cpu")
        else:
            order = torch.arange(self.size, device="cpu")
        return order[self._own.start : self._own.stop : self._own.step]


def from_all(value: Any, group: dist.ProcessGroup) -> list[Any]:
    """Every rank's `value`, in rank order."""
    values = [None] * group.size()
    dist.all_gather_object(values, value, group)
    return values
