"""The random numbers behind the negative links of several batches."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from thanos_gnn.kernels.triton_ops.launch import kernel, launch
from thanos_gnn.kernels.triton_ops.rng import row_key, uniform
from thanos_gnn.kernels.triton_ops.rows import own_items


@kernel()
def batch_uniforms_kernel(out: tl.tensor, stream: tl.tensor, count: tl.int64, SIZE: tl.constexpr) -> None:
    """A program writes SIZE of one batch's numbers in `out` [batches, count]."""
    batch, slot = tl.program_id(1).to(tl.int64), own_items(SIZE)
    zero = tl.full([], 0, tl.int32)
    key = row_key(-1 - (tl.load(stream) + batch), zero, zero)
    tl.store(out + batch * count + slot, uniform(key, slot), slot < count)


def batch_uniforms(stream: Tensor, batches: int, count: int) -> Tensor:
    """Row i is `uniforms(~(stream + i), count)`. No draw has such a state."""
    out = stream.new_empty(batches, count, dtype=torch.float64)
    size = 512
    launch(batch_uniforms_kernel, (triton.cdiv(count, size), batches), out, stream, count, SIZE=size)
    return out
