"""Index arithmetic for rows of unequal length that lie end to end."""

from collections.abc import Callable

import torch
from torch import Tensor


def arange(like: Tensor) -> Tensor:
    return torch.arange(len(like), device=like.device)


def where(mask: Tensor) -> Tensor:
    """The positions that are set. Indexing with them waits for the device once, not once a tensor."""
    return mask.nonzero().squeeze(1)


def offsets(sizes: Tensor) -> Tensor:
    """[R + 1]: the running sum of `sizes`, from 0, as int64."""
    sums = sizes.new_zeros(sizes.shape[0] + 1, dtype=torch.int64)
    torch.cumsum(sizes, 0, out=sums[1:])
    return sums


def expand(sizes: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """Each element's row, and its position in that row. Knowing their `total` saves a wait."""
    row = torch.repeat_interleave(sizes, output_size=total)
    return row, arange(row) - offsets(sizes).index_select(0, row)


def bisect(values: Tensor, low: Tensor, high: Tensor, longest: int, before: Callable[[Tensor], Tensor]) -> Tensor:
    """In each run of `values`, at most `longest` long, the first position that is not `before`."""
    for _ in range(longest.bit_length() if len(values) else 0):
        middle = (low + high) // 2
        passed = (middle < high) & before(values[middle.clamp(max=len(values) - 1)])
        low, high = torch.where(passed, middle + 1, low), torch.where(passed, high, middle)
    return low


def chunks(count: int, width: int, device: torch.device) -> list[slice]:
    """Slices of `count` items of `width` values, sized to stay in a CPU's cache or to fill a GPU."""
    step = max((2**18 if device.type == "cpu" else 2**24) // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, count, step)]
