"""Block summaries. This back end's `draw` does not read them, but a policy may move to one that does."""

import torch
from torch import Tensor

from thanos_gnn.kernels.torch_ops.rows import chunks, expand
from thanos_gnn.kernels.types import BLOCK, Weights


def summarize(indptr: Tensor, weights: Weights) -> None:
    refresh(indptr, weights, *all_blocks(indptr.diff()))


def all_blocks(degrees: Tensor) -> tuple[Tensor, Tensor]:
    """Each block's row, and its number in that row."""
    return expand((degrees + (BLOCK - 1)) // BLOCK)


def refresh(indptr: Tensor, weights: Weights, rows: Tensor, blocks: Tensor) -> None:
    """Recompute block `blocks[i]` of row `rows[i]`. A block may be named more than once."""
    in_block = torch.arange(BLOCK, device=rows.device)
    for part in chunks(len(rows), BLOCK, rows.device):
        row, block = rows[part], blocks[part]
        start, last = indptr[row], indptr[row + 1, None] - 1
        arms = (start + block * BLOCK)[:, None] + in_block
        log_w = weights.log_weights[arms.minimum(last)]
        top = log_w.amax(1, keepdim=True)
        total = (log_w - top).exp_().masked_fill_(arms > last, 0).sum(1, keepdim=True)
        weights.summaries[start // BLOCK + row + block] = torch.cat([top, total], 1)
